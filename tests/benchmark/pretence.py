"""What a sound machine would say to a roll call, and to the calls of a rekey. See bootstrap/courier.py."""

from __future__ import annotations

import base64
import json
import os
import re
import zlib
from typing import Any

import lab
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sign_in import Key

VERSION = lab.VERSIONS[1]
SIGNING_KEY = (lab.PKI / "master_sign.pub").read_text()
PADDING = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)
# Arguments are quoted, and may have line breaks.
FUNCTION = re.compile(r"(\w+)(?:'[^']*'|\\.|[^'\n])*\n")


def lines(**said: str) -> str:
    return "".join(f"@provision {key} {line}\n" for key, text in said.items() for line in text.strip().split("\n"))


def sighting(name: str) -> dict[str, Any]:
    return {
        "test.version": VERSION,
        "grains.item": {"kernel": "Linux", "host": name, "master": lab.MASTER},
        "config.option": True,
        "cmd.run": lines(boot=name, init="systemd", install="onedir", service="salt-minion", enabled="", inspected=""),
    }


class Envelope:
    def __init__(self, script: str, key: Key) -> None:
        sealed, size = base64.b64decode(script.rsplit('"', 2)[1]), key.private.key.key_size // 8
        self.cipher = AESGCM(key.private.key.decrypt(sealed[:size], PADDING))
        self.order = json.loads(zlib.decompress(self.cipher.decrypt(bytes(12), sealed[size:], b"order")))

    def seal(self, answer: dict[str, Any]) -> str:
        nonce = os.urandom(12)
        sealed = nonce + self.cipher.encrypt(nonce, zlib.compress(json.dumps(answer).encode()), b"answer")
        return lines(sealed=base64.b64encode(sealed).decode())


class Watchdog:
    def __init__(self, name: str, key: Key, spare: Key) -> None:
        self.name, self.key, self.spare = name, key, spare
        self.is_restarting = False
        self.replies: dict[tuple[str, int], str] = {}

    def carry(self, order: dict[str, Any]) -> dict[str, Any]:
        if order.get("number") is None:
            return {}
        call = (order["session"], order["number"])
        if order.get("call") is not None and call not in self.replies:
            self.replies[call] = "".join(map(self.execute, FUNCTION.findall(order["call"]))) + lines(end="0")
        return {"machine": self.name, "said": None if self.is_restarting else self.replies.get(call)}

    def execute(self, function: str) -> str:
        """Any other function succeeds, and says nothing."""
        if function == "put_waiting_key":
            self.key, self.spare = self.spare, self.key
        elif function == "launch_service":
            self.is_restarting = True
        elif function == "probe":
            return self.probe()
        return {
            "try_agent": lines(version=VERSION),
            "mint_waiting_key": lines(minted=self.spare.public),
            "dismiss_watchdog": lines(resumed=""),
        }.get(function, "")

    def probe(self) -> str:
        system = lines(os="Linux", arch="x86_64", libc="glibc", init="systemd")
        agent = lines(launcher="/opt/saltstack/salt/salt-minion", version=VERSION)
        identity = lines(public_key=self.key.public, private_key="", signing_key=SIGNING_KEY, cached_id=self.name)
        service = lines(service_defined="", service_runs_agent="", service_enabled="", service_running="")
        return system + agent + identity + service

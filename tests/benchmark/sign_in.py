"""A stand-in's line to the master's port. Salt's own client would cost it more CPU than all that is measured."""

from __future__ import annotations

import threading
import time
import uuid
from pathlib import Path
from typing import Any

import lab
import salt.crypt
import salt.payload
import zmq

_own = threading.local()


class Key:
    def __init__(self, path: Path) -> None:
        lab.run("openssl", "genrsa", "-traditional", "-out", path, 2048)
        self.private = salt.crypt.PrivateKey(str(path))
        self.public = lab.run("openssl", "rsa", "-pubout", "-in", path).strip()
        self.token = self.private.encrypt(b"salt")


def _request(**payload: Any) -> Any:
    if not hasattr(_own, "socket"):
        _own.socket = zmq.Context.instance().socket(zmq.REQ)
        _own.socket.connect(f"tcp://{lab.MASTER}:4506")
    _own.socket.send(salt.payload.dumps({"version": 3, **payload}))
    return salt.payload.loads(_own.socket.recv())


class Session:
    """To make one is to sign in."""

    def __init__(self, name: str, key: Key) -> None:
        self.name, self.key = name, key
        load = {"cmd": "_auth", "id": name, "nonce": uuid.uuid4().hex, "pub": key.public}
        granted = salt.payload.loads(_request(enc="clear", load=load)["load"])
        if "session" not in granted:
            raise PermissionError(f"the master does not accept the key of {name}")
        self.cipher = salt.crypt.Crypticle(lab.OPTIONS, key.private.decrypt(granted["session"]).decode())

    def send(self, load: dict[str, Any]) -> None:
        load = {**load, "id": self.name, "nonce": uuid.uuid4().hex, "ts": int(time.time()), "tok": self.key.token}
        if _request(enc="aes", id=self.name, load=self.cipher.dumps(load)) == "bad load":
            raise PermissionError(f"the master has ended the session of {self.name}")

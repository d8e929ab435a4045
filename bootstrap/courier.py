"""A job that brings one call to the machine's watchdog, and takes the reply back. Runs under the minion's own Python.

Every minion sees every job, and can forge another's return. So an order is encrypted to the minion's key, and the
answer to a key that came with the order.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import time
import zlib
from pathlib import Path
from typing import Any, Callable

KEY = Path("/etc/salt/pki/minion/minion.pem")
DESK = Path("/run/provision-watchdog")


def wait_until(holds: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.02)


def put(path: Path, text: str, place: Callable[[Path, Path], None] = os.replace) -> None:
    draft = DESK / f"draft-{os.getpid()}"
    draft.write_bytes(text.encode())
    with contextlib.suppress(FileExistsError):
        place(draft, path)
    with contextlib.suppress(FileNotFoundError):
        draft.unlink()


def watchdog_lives() -> bool:
    try:
        return b"keep_watch" in Path("/proc", (DESK / "pid").read_text().strip(), "cmdline").read_bytes()
    except OSError:
        return False


def wake_watchdog() -> None:
    with open(DESK / "lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not watchdog_lives():
            subprocess.run(["/bin/sh", "-c", f". {DESK}/library; launch_watchdog"], stdin=subprocess.DEVNULL)
            wait_until(watchdog_lives, 10)


def carry(order: dict[str, Any]) -> dict[str, Any]:
    """A job may come twice, or late, so a call is taken once, and only into a session that is open."""
    if os.geteuid() != 0:
        return {"refused": "its minion does not run as root"}
    session = DESK / "sessions" / order["session"]
    if order["library"]:
        session.mkdir(parents=True, exist_ok=True)
        put(session / "machine", os.urandom(16).hex(), os.link)
        put(DESK / "library", order["library"])
        put(DESK / "patience", f"{order['patience']}\n")
    if not session.is_dir():
        return {"lost": True}
    machine = (session / "machine").read_text()
    if order["machine"] not in (None, machine) and order["number"] is not None:
        return {"machine": machine}
    if order["number"] is None:
        shutil.rmtree(session, ignore_errors=True)
        wait_until(lambda: not DESK.exists(), 1)
        return {}

    reply = session / f"{order['number']}.reply"
    put(DESK / "heard", "")
    if order["call"] is not None:
        put(DESK / "courier", f"{os.getppid()}\n")
        put(reply.with_suffix(".call"), order["call"], os.link)
    wake_watchdog()
    if not watchdog_lives():
        return {"refused": "provision's watchdog does not start on it"}
    wait_until(reply.exists, order["wait"])
    said = reply.read_bytes().decode(errors="replace") if reply.exists() else None
    return {"machine": machine, "said": said}


def main(envelope: str) -> None:
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    os.umask(0o077)
    key, sealed = serialization.load_pem_private_key(KEY.read_bytes(), None), base64.b64decode(envelope)
    size = (key.key_size + 7) // 8
    cipher = AESGCM(key.decrypt(sealed[:size], padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), None)))
    answer = carry(json.loads(zlib.decompress(cipher.decrypt(bytes(12), sealed[size:], b"order"))))
    nonce = os.urandom(12)
    sealed = nonce + cipher.encrypt(nonce, zlib.compress(json.dumps(answer).encode()), b"answer")
    print("@provision sealed", base64.b64encode(sealed).decode())

"""JSON lines to provision. Each starts with a prefix, since a login shell or Salt may print too."""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any

_lock = threading.Lock()
_output = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.stdout = sys.stderr


class BridgeError(Exception):
    """A failure that provision knows by its code, and words for the user."""

    def __init__(self, code: str, message: object = "") -> None:
        super().__init__(code)
        self.details = {"code": code, "message": str(message)}


def send(kind: str, body: Any) -> None:
    with _lock:
        _output.write("@bridge " + json.dumps({kind: body}, default=str, skipkeys=True) + "\n")
        _output.flush()

#!py
"""Enrols or revokes a machine on an event that announce.py has signed. In the master's config:

    reactor:
      - autoscale/machine: [/srv/reactor/provision.sls]

Any minion can fire any tag with any data, and could so claim another's id. Hence the signature.
"""

from __future__ import annotations

import hashlib
import hmac
import os
import time
from typing import Any

PROFILE = "autoscaled"
# Every listener sees the event, so it must soon be of no use.
LIFETIME_SECONDS = 60


def run() -> dict[str, Any]:
    config_dir = os.path.dirname(__opts__["conf_file"])
    with open(os.path.join(config_dir, "autoscale.key"), "rb") as file:
        key = file.read().strip()
    message = str(data["message"])
    expected = hmac.new(key, message.encode(), hashlib.sha256).hexdigest()
    if len(key) < 32 or not hmac.compare_digest(expected, str(data["signature"])):
        raise ValueError("the event is not signed with autoscale.key")
    sent, action, minion, host, host_key = (*message.split(), "", "")[:5]
    if abs(time.time() - int(sent)) > LIFETIME_SECONDS:
        raise ValueError("the event is too old")

    pin = [f"--host-key={host_key}"] if host_key else []
    flags = {"launch": ["-p", PROFILE, f"--host={host}", *pin, "--wait=5m"], "terminate": ["-d", "-y"]}[action]
    # A list of words, so no shell is involved.
    command = ["provision", "-c", config_dir, *flags, "--json", "--", minion]
    return {action: {"runner.salt.cmd": [{"args": [{"fun": "cmd.run_all"}, {"cmd": command}]}]}}

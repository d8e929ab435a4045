#!/usr/bin/env python3
"""Handles one event of an EC2 Auto Scaling lifecycle hook, as JSON on standard input.

It takes the forms of EventBridge, SNS and SQS, also within Lambda's `Records`. It checks no signature,
so feed it only from a queue that IAM guards. Exit 75 means: deliver the event again.
The minion id is ID_PREFIX and the instance's id, so it is never used twice.
An event has no host key, so the profile must trust a host certificate, or set ssh.accept_new_host_key.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from typing import Any, Iterator

PROFILE = os.environ.get("PROFILE", "autoscaled")
ID_PREFIX = os.environ.get("ID_PREFIX", "web-")
TRY_AGAIN = 75

Json = dict[str, Any]


def actions(event: Json) -> Iterator[Json]:
    """The lifecycle actions in whatever wraps them. A test notification has none."""
    if "LifecycleTransition" in event:
        yield event
    for inner in [*event.get("Records", []), *event.get("Messages", [])]:
        yield from actions(inner)
    for key in ("detail", "Sns", "Message", "body", "Body"):
        if key in event and event.get("Type") != "SubscriptionConfirmation":
            yield from actions(json.loads(event[key]) if isinstance(event[key], str) else event[key])


def aws(*words: str, **parameters: Any) -> Any:
    # The action's token stays out of the arguments.
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(parameters, file)
        file.flush()
        command = ["aws", *words, "--output=json", f"--cli-input-json=file://{file.name}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    # An event that comes twice finds its action completed.
    if done.returncode != 0 and "No active Lifecycle Action found" not in done.stderr:
        print(done.stderr, end="", file=sys.stderr)
        sys.exit(TRY_AGAIN)
    return json.loads(done.stdout or "null")


def handle(action: Json) -> int:
    instance = action["EC2InstanceId"]
    if action["LifecycleTransition"] == "autoscaling:EC2_INSTANCE_LAUNCHING":
        described = aws("ec2", "describe-instances", InstanceIds=[instance])["Reservations"][0]["Instances"][0]
        if "PrivateIpAddress" not in described:
            return TRY_AGAIN if described["State"]["Name"] == "pending" else 0
        flags = ["-p", PROFILE, f"--host={described['PrivateIpAddress']}", "--wait=5m"]
    else:
        flags = ["-d", "-y"]
    status = subprocess.run(["provision", *flags, "--json", "--", ID_PREFIX + instance], check=False).returncode
    if status != TRY_AGAIN:
        names = {name: action[name] for name in ("AutoScalingGroupName", "LifecycleHookName", "LifecycleActionToken")}
        result = "CONTINUE" if status == 0 else "ABANDON"
        aws("autoscaling", "complete-lifecycle-action", InstanceId=instance, LifecycleActionResult=result, **names)
    return status


def main() -> int:
    statuses = [handle(action) for action in actions(json.load(sys.stdin))]
    return TRY_AGAIN if TRY_AGAIN in statuses else max(statuses, default=0)


if __name__ == "__main__":
    sys.exit(main())

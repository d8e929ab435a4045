"""The master's event bus and its jobs."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import traceback
from typing import Any

from bridge_config import Options
from bridge_wire import BridgeError, send

# No function of Salt's: its arguments are one, with the words that `salt` would be given.
CHECK = "provision.check"
# Nor is this: its argument is a script for the minion's own Python.
PYTHON = "provision.python"
RUN_PYTHON = {
    "__kwarg__": True,
    "cmd": "exec '{{ grains.pythonexecutable }}' -I -",
    "template": "jinja",
    "python_shell": True,
    "shell": "/bin/sh",
    "cwd": "/",
    "stdin_raw_newlines": True,
    "output_loglevel": "quiet",
    "ignore_retcode": True,
}
LARGEST_ANSWER = 128 << 10
# Enough to see that an id has a clone.
MOST_ANSWERS_OF_ONE_ID = 4


def bounded(answer: Any) -> Any:
    """`None` for an answer to a roll call that is too large or too deep, or that JSON can't hold."""
    try:
        text = json.dumps(answer, default=str, skipkeys=True, allow_nan=False)
    except (RecursionError, ValueError):
        return None
    return answer if len(text) <= LARGEST_ANSWER and _is_shallow(answer, 32) else None


def _is_shallow(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return all(levels > 0 and _is_shallow(each, levels - 1) for each in inner)


def has_passed(returned: dict[str, Any]) -> bool:
    """Many functions say no with False, and still exit 0."""
    return returned.get("retcode") == 0 and returned.get("success") is not False and returned.get("return") is not False


def outline(returned: Any) -> Any:
    """A state run's result without its changes, which can be large, and hold any secret or any bytes."""
    if not isinstance(returned, dict) or not all(isinstance(state, dict) for state in returned.values()):
        return returned
    kept = ("result", "__id__", "__sls__", "__run_num__")
    return {
        str(key): {
            **{name: state[name] for name in kept if name in state},
            "changes": bool(state.get("changes")),
            "comment": "" if state.get("result") is True else state.get("comment"),
        }
        for key, state in returned.items()
    }


class Bus:
    """It loads at first use: that takes as long as all the rest, and is not needed to decide what to do."""

    def __init__(self, options: Options) -> None:
        self.options = options
        # The function of each.
        self.our_jobs: dict[str, str] = {}
        # For each job of a roll call, how many more answers each minion may give.
        self.roll_calls: dict[str, dict[str, int]] = {}
        self.subscribed = threading.Event()
        self.has_begun = False
        self.client: Any = None

    def listen(self) -> None:
        """A failure stands, so that no later request waits for it again."""
        if not self.has_begun:
            import salt.client  # noqa: F401 (before the thread, which imports it too)

            self.has_begun = True
            threading.Thread(target=self._listen_or_die, daemon=True).start()
            self._connect()
            self.subscribed.wait(60)
        if self.client is None or not self.subscribed.is_set():
            raise BridgeError("stopped")

    def _connect(self) -> None:
        import salt.client
        import salt.utils.event

        self.sender = salt.utils.event.get_master_event(self.options, self.options["sock_dir"], listen=False)
        self.client = salt.client.LocalClient(mopts=self.options)

    def _listen_or_die(self) -> None:
        try:
            self._listen()
        except Exception:
            # Without events no proof can arrive, and provision would blame the minions.
            traceback.print_exc()
            os._exit(1)

    def _listen(self) -> None:
        import asyncio

        import salt.utils.event

        asyncio.set_event_loop(asyncio.new_event_loop())
        events = salt.utils.event.get_master_event(self.options, self.options["sock_dir"], listen=True)
        self.subscribed.set()
        while True:
            event = events.get_event(wait=60, full=True, auto_reconnect=True)
            # A minion can fire an event of any shape.
            with contextlib.suppress(AttributeError, RecursionError):
                self._pass_on(event["tag"].split("/") if event else [], event and event["data"])

    def _pass_on(self, tag: list[str], data: Any) -> None:
        if len(tag) == 4 and tag[:2] == ["salt", "minion"] and tag[3] == "start":
            send("started", {"minion": tag[2]})
        if len(tag) == 4 and tag[:2] == ["provision", "minion"] and tag[3] == "stopped" and data.get("id") == tag[2]:
            send("stopped", {"minion": tag[2]})
        if len(tag) != 5 or tag[:2] != ["salt", "job"] or tag[3] != "ret":
            return
        job, minion = tag[2], tag[4]
        if job in self.our_jobs:
            value = data.get("return")
            if self.our_jobs[job] == "state.apply":
                value = outline(value)
            elif self.our_jobs[job] == CHECK:
                value = {"passed": has_passed(data), "said": str(value)[:2000]}
            send("returned", {"minion": minion, "job": job, "value": value})
        elif self.roll_calls.get(job, {}).get(minion) and data.get("id") == minion:
            self.roll_calls[job][minion] -= 1
            send("answered", {"minion": minion, "job": job, "value": bounded(data.get("return"))})

    def fire(self, tag: str, data: dict[str, Any]) -> None:
        self.listen()
        if not self.sender.fire_event(data, tag):
            raise BridgeError("stopped")

    def publish(self, minions: list[str], function: str, arguments: list[Any]) -> str:
        # A minion's queue of state runs drops the suffix of a unique id, and would answer under another.
        job = self._new_job(is_unique=function != "state.apply")
        # Ours before it is sent, since the answer can overtake the master's reply.
        self.our_jobs[job] = function
        if function == CHECK:
            import salt.utils.args

            function, arguments = arguments[0], salt.utils.args.parse_input(arguments[1:])
        elif function == PYTHON:
            function, arguments = "cmd.run", [dict(RUN_PYTHON, stdin=arguments[0])]
        return self._send(job, minions, function, arguments)

    def call_roll(self, minions: list[str], functions: list[str], arguments: list[list[Any]]) -> str:
        """One job of several functions, for many minions."""
        job = self._new_job(is_unique=True)
        self.roll_calls[job] = dict.fromkeys(minions, MOST_ANSWERS_OF_ONE_ID)
        return self._send(job, minions, functions, arguments)

    def _new_job(self, is_unique: bool) -> str:
        import salt.utils.jid

        self.listen()
        return str(salt.utils.jid.gen_jid(dict(self.options, unique_jid=is_unique)))

    def _send(self, job: str, minions: list[str], function: str | list[str], arguments: list[Any]) -> str:
        import salt.exceptions

        for _ in range(2):
            try:
                self.client.run_job(minions, function, arguments, tgt_type="list", jid=job, timeout=10)
                return job
            except salt.exceptions.SaltClientError as error:
                raise BridgeError("unresponsive", error) from None
            except (salt.exceptions.AuthenticationError, salt.exceptions.EauthAuthenticationError) as error:
                # A master makes a new key for its own clients each time that it starts.
                refusal = error
                self._connect()
        raise refusal

"""The master's event bus and its jobs."""

from __future__ import annotations

import os
import threading
import traceback
from typing import Any

from bridge_config import Options
from bridge_wire import BridgeError, send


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
            parts = event["tag"].split("/") if event else []
            if len(parts) == 4 and parts[:2] == ["salt", "minion"] and parts[3] == "start":
                send("started", {"minion": parts[2]})
            elif len(parts) == 5 and parts[:2] == ["salt", "job"] and parts[2] in self.our_jobs:
                value = event["data"].get("return")
                value = outline(value) if self.our_jobs[parts[2]] == "state.apply" else value
                send("returned", {"minion": parts[4], "job": parts[2], "value": value})

    def fire(self, tag: str, data: dict[str, Any]) -> None:
        self.listen()
        if not self.sender.fire_event(data, tag):
            raise BridgeError("stopped")

    def publish(self, minion: str, function: str, arguments: list[Any]) -> str:
        import salt.exceptions
        import salt.utils.jid

        self.listen()
        # A minion's queue of state runs drops the suffix of a unique id, and would answer under another.
        job: str = salt.utils.jid.gen_jid(dict(self.options, unique_jid=function != "state.apply"))
        # Ours before it is sent, since the answer can overtake the master's reply.
        self.our_jobs[job] = function
        for _ in range(2):
            try:
                self.client.run_job([minion], function, arguments, tgt_type="list", jid=job, timeout=10)
                return job
            except salt.exceptions.SaltClientError as error:
                raise BridgeError("unresponsive", error) from None
            except (salt.exceptions.AuthenticationError, salt.exceptions.EauthAuthenticationError) as error:
                # A master makes a new key for its own clients each time that it starts.
                refusal = error
                self._connect()
        raise refusal

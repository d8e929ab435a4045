"""rekeyable.py COUNT: that many accepted minions with no machine, which can be adopted, and rekeyed over Salt.

They share one old and one new key, and learn of jobs from the master's event bus. Each signs in with the key that it
has, and its answers go through the master's port, checks and job cache as a real one's do.
"""

from __future__ import annotations

import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import lab
from pretence import Envelope, Watchdog, sighting
from sign_in import Key, Session

# No real minion is quicker, and provision listens for the start only once it has swapped the key.
START_SECONDS = 1


class Minion:
    def __init__(self, name: str, key: Key, spare: Key) -> None:
        (lab.PKI / "minions" / name).write_text(key.public)
        self.name, self.watchdog, self.session = name, Watchdog(name, key, spare), Session(name, key)
        self.turn = threading.Lock()

    def answer(self, job: dict[str, Any]) -> None:
        with self.turn:
            # A job that is published while a minion is down is lost.
            if not self.watchdog.is_restarting:
                about = {"jid": job["jid"], "fun": job["fun"], "fun_args": job["arg"]}
                self.session.send({"cmd": "_return", **about, "retcode": 0, "success": True, "return": self.run(job)})

    def run(self, job: dict[str, Any]) -> Any:
        if isinstance(job["fun"], list):
            return sighting(self.name)
        if job["fun"] != "cmd.run":
            return True
        envelope = Envelope(job["arg"][0]["stdin"], self.session.key)
        return envelope.seal(self.watchdog.carry(envelope.order))

    def restart(self) -> None:
        time.sleep(START_SECONDS)
        with self.turn:
            self.session, self.watchdog.is_restarting = Session(self.name, self.watchdog.key), False
            self.session.send({"cmd": "_minion_event", "tag": f"salt/minion/{self.name}/start", "data": "started"})


def complain(done: Future[None]) -> None:
    if done.exception():
        print(f"a stand-in failed: {done.exception()!r}", file=sys.stderr)


def main(count: int) -> None:
    old, new = Key(lab.HOME / "old.pem"), Key(lab.HOME / "new.pem")
    names = [f"crowd{number}" for number in range(count)]
    with ThreadPoolExecutor(8) as pool, ThreadPoolExecutor(64) as restarts:
        minions = dict(zip(names, pool.map(lambda name: Minion(name, old, new), names)))
        with lab.events() as events:
            print(flush=True)
            for event in events.iter_events(full=True):
                tag, data = event["tag"], event["data"]
                if tag.startswith("salt/job/") and tag.endswith("/new"):
                    for name in data["minions"]:
                        pool.submit(minions[name].answer, data).add_done_callback(complain)
                elif tag == "salt/key" and data["act"] == "accept":
                    restarts.submit(minions[data["id"]].restart).add_done_callback(complain)


main(int(sys.argv[1]))

"""joiners.py COUNT PORT: that many machines, which all join at once with the token on standard input.

Each asks what bootstrap/join.sh asks, from an address of its own and with the same patience, and makes up what its
scripts would say. They share one key. Their minions sign in, and answer through the master's port.
"""

from __future__ import annotations

import contextlib
import http.client
import re
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import lab
from pretence import VERSION, lines
from sign_in import Key, Session

PATIENCE = 300
# The service's key is made anew for each run, and is on loopback.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE


class Machine:
    def __init__(self, number: int, key: Key, port: int, token: str) -> None:
        self.name, self.address = f"crowd{number}", f"127.1.{number // 250}.{number % 250 + 1}"
        self.key, self.port, self.token = key, port, token
        self.session: Session | None = None
        self.nonce = ""

    def ask(self, route: str, report: str | None = None) -> str:
        last_try = time.monotonic() + PATIENCE
        while time.monotonic() < last_try:
            link = http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=90, source_address=(self.address, 0), context=TLS
            )
            with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(link):
                link.request(
                    "POST" if report else "GET", f"/v1/{route}", report, {"Authorization": f"Bearer {self.token}"}
                )
                reply = link.getresponse()
                if reply.status == 200:
                    return reply.read().decode()
                if reply.status not in (408, 429, 503):
                    raise RuntimeError(f"{self.name} was refused: {reply.read().decode()}")
            time.sleep(2)
        raise RuntimeError(f"{self.name} gave up at {route}")

    def join(self, masters_side: ThreadPoolExecutor) -> None:
        self.ask("script")
        report = lines(os="Linux", arch="x86_64", libc="glibc", init="systemd", run=self.name, name=self.name)
        report += lines(launcher="/opt/saltstack/salt/salt-minion", version=VERSION)
        self.ask("offer", report)
        report += lines(minted=self.key.public)
        self.ask("claim", report)
        orders = self.ask("start", report)
        masters_side.submit(self.start).result()
        while nonce := re.search(r"^leave_nonce '?(\w+)'? '?([\w-]+)", orders, re.MULTILINE):
            self.nonce = nonce[2]
            orders = self.ask(
                "proof", report + lines(running="", path=f"/run/provision-nonce-{nonce[1]}", nonce=nonce[2])
            )
        if f"{self.name}: enrolled" not in orders:
            raise RuntimeError(f"{self.name} was told {orders}")

    def start(self) -> None:
        self.session = Session(self.name, self.key)
        self.session.send({"cmd": "_minion_event", "tag": f"salt/minion/{self.name}/start", "data": "started"})

    def answer(self, job: dict[str, Any]) -> None:
        if self.session:
            about = {"jid": job["jid"], "fun": job["fun"], "fun_args": job["arg"]}
            self.session.send({"cmd": "_return", **about, "retcode": 0, "success": True, "return": self.nonce})


def main(count: int, port: int) -> None:
    key, token = Key(lab.HOME / "joiners.pem"), input()
    machines = {each.name: each for each in (Machine(number, key, port, token) for number in range(count))}
    masters_side, listens = ThreadPoolExecutor(8), threading.Event()

    def hand_out_jobs() -> None:
        with lab.events() as events:
            listens.set()
            for event in events.iter_events(full=True):
                if event["tag"].startswith("salt/job/") and event["tag"].endswith("/new"):
                    for name in machines.keys() & set(event["data"]["minions"]):
                        masters_side.submit(machines[name].answer, event["data"])

    threading.Thread(target=hand_out_jobs, daemon=True).start()
    listens.wait()
    began = time.monotonic()
    with ThreadPoolExecutor(count) as pool:
        joins = [pool.submit(machine.join, masters_side) for machine in machines.values()]
    lost = [join.exception() for join in joins if join.exception()]
    print(time.monotonic() - began, len(lost))
    print(*lost[:3], sep="\n", file=sys.stderr)


main(*map(int, sys.argv[1:]))

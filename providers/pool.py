#!/usr/bin/env python3
"""An example plugin: lends out machines from a fixed pool. docs/plugin.md describes the protocol.

Its options are `hosts`, the pool; `ledger`, a file that says who has which; and `rebuild`, a command
that reinstalls the host given as its last argument and prints the new public host key.
"""

from __future__ import annotations

import fcntl
import json
import os
import subprocess
import sys
from typing import Any

Json = dict[str, Any]


class PoolError(Exception):
    def __init__(self, message: str, hint: str, temporary: bool = False) -> None:
        super().__init__(message)
        self.details = {"message": message, "hint": hint, "temporary": temporary}


class Pool:
    """Its public methods are the protocol's verbs."""

    def __init__(self, options: Json) -> None:
        for name in ("hosts", "ledger", "rebuild"):
            if name not in options:
                raise PoolError(f"options.{name} is not set", "see providers/pool.toml")
        self.options = options
        # Held until this process ends: provision may run many of us at once.
        self.lock = os.open(options["ledger"] + ".lock", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        # A loan's id is the token of the attempt that made it, so it is never used twice.
        self.loans: dict[str, Json] = {}
        if os.path.exists(options["ledger"]):
            with open(options["ledger"], encoding="utf-8") as file:
                self.loans = json.load(file)

    def list(self, _: Json) -> Any:
        return [{"id": key, "name": loan["name"]} for key, loan in self.loans.items()]

    def find(self, request: Json) -> Any:
        return [instance for instance in self.list(request) if instance["name"] == request["name"]]

    def draft(self, _: Json) -> str:
        return f"a machine from the pool, such as {self._free_host()}"

    def create(self, request: Json) -> Json:
        loan = self.loans[request["attempt"]] = {"name": request["name"], "host": self._free_host()}
        # Written down first, so that `abandon` finds it if we die in the rebuild.
        self._save()
        loan["host_key"] = self._rebuild(loan["host"])
        self._save()
        return {"id": request["attempt"], "name": request["name"]}

    def reach(self, request: Json) -> Json | None:
        loan = self.loans.get(request["instance"]["id"])
        return {"host": loan["host"], "host_key": loan.get("host_key")} if loan else None

    def abandon(self, request: Json) -> None:
        self._take_back(request["attempt"])

    def destroy(self, request: Json) -> None:
        self._take_back(request["instance"]["id"])

    def _take_back(self, key: str) -> None:
        if key in self.loans:
            self._rebuild(self.loans.pop(key)["host"])
            self._save()

    def _free_host(self) -> str:
        lent = {loan["host"] for loan in self.loans.values()}
        for host in self.options["hosts"]:
            if host not in lent:
                return str(host)
        raise PoolError("every host of the pool is in use", "destroy one, or add to options.hosts", temporary=True)

    def _rebuild(self, host: str) -> str:
        done = subprocess.run([*self.options["rebuild"], host], stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode != 0:
            raise PoolError(f"could not rebuild {host}", "run options.rebuild by hand to see why")
        return done.stdout.strip()

    def _save(self) -> None:
        staged = self.options["ledger"] + ".new"
        with open(staged, "w", encoding="utf-8") as file:
            json.dump(self.loans, file, indent=2)
        os.replace(staged, self.options["ledger"])


def main() -> None:
    request = json.load(sys.stdin)
    try:
        if request["verb"] not in ("list", "find", "draft", "create", "reach", "abandon", "destroy"):
            raise PoolError(f"unknown verb {request['verb']}", "update the plugin")
        reply = {"result": getattr(Pool(request["options"]), request["verb"])(request)}
    except PoolError as error:
        reply = {"error": error.details}
    print(json.dumps({"protocol": 1, **reply}))


if __name__ == "__main__":
    main()

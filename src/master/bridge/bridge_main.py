"""The bridge: provision's way into Salt, run under the master's own Python. It sees no minion's private key."""

from __future__ import annotations

import errno
import functools
import json
import os
import sys
from typing import Any, Callable

import bridge_config
import bridge_facts
import bridge_own_pillar
import bridge_sdb
import bridge_targets
from bridge_audit import Audit
from bridge_bus import Bus
from bridge_estate import Estate
from bridge_gpg import Keyring
from bridge_keys import KeyRing
from bridge_own_keys import OwnKeys
from bridge_pillar import Compilers
from bridge_preview import Preview
from bridge_setup import Setup
from bridge_store import open_store
from bridge_stored_pillar import StoredPillars
from bridge_wire import BridgeError, send


def start(config_dir: str, purpose: str) -> dict[str, Callable[..., Any]]:
    try:
        import salt.version
    except ImportError as error:
        raise BridgeError("no_salt", f"{sys.executable}: {error}") from None
    version = salt.version.__version__
    options = bridge_config.load(config_dir, as_masters_user=purpose != "setup")
    store = open_store(options)
    facts = bridge_facts.gather(options, store)
    if purpose == "setup":
        send("ready", dict(facts, version=version))
        setup = Setup(options)
        return {"plan": setup.plan, "apply": setup.apply, "undo": setup.undo, "finish": setup.finish}
    major = int(version.split(".")[0])
    keys, estate, bus = KeyRing(options, store, major), Estate(options, store, major), Bus(options)
    compilers, stored = Compilers(options), StoredPillars(options, keys)
    send("ready", dict(facts, version=version))
    return {
        "keys": store.get,
        "accepted_ids": store.accepted_ids,
        "all_ids": store.all_ids,
        "keys_of": estate.keys_of,
        "cached_at": estate.cached_at,
        "accepted_at": estate.accepted_at,
        "checkup": estate.checkup,
        "match": functools.partial(bridge_targets.match, options, store),
        "provide_signing_key": OwnKeys(options).provide_signing_key,
        "replace_own_key": OwnKeys(options).replace_own_key,
        "swap_keys": keys.swap,
        "forget": keys.forget,
        "rotate": keys.rotate,
        "rotation_pending": keys.rotation_pending,
        "listen": bus.listen,
        "fire": bus.fire,
        "publish": bus.publish,
        "call_roll": bus.call_roll,
        "own_pillar": functools.partial(bridge_own_pillar.find, compilers),
        "pillar_rules": Preview(compilers).rules,
        "pillar_preview": Preview(compilers).show,
        "pillar_change": stored.change,
        "put_pillar": stored.put,
        "decrypt": Keyring(options).decrypt,
        "audit": Audit(compilers, store, facts).run,
        "sdb": functools.partial(bridge_sdb.look_up, options),
    }


def describe(error: BaseException) -> dict[str, str]:
    if isinstance(error, BridgeError):
        return error.details
    if isinstance(error, PermissionError):
        return BridgeError("privilege", error).details
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return BridgeError("disk_full").details
    if isinstance(error, SystemExit):
        return BridgeError("failed", "Salt can't load its config").details
    return BridgeError("failed", f"{type(error).__name__}: {error}").details


def main(config_dir: str, purpose: str) -> None:
    config_dir = os.path.abspath(config_dir)
    os.chdir("/")
    try:
        operations = start(config_dir, purpose)
    except (Exception, SystemExit) as error:
        send("fatal", describe(error))
        os._exit(1)

    for line in sys.stdin:
        request = json.loads(line)
        try:
            send("reply", {"to": request["number"], "value": operations[request["do"]](**request["with"])})
        except Exception as error:
            send("reply", {"to": request["number"], "error": describe(error)})
    # Salt's own shutdown waits for sockets that we no longer need.
    os._exit(0)

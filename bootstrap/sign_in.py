"""Signs in to the master as the minion, for the watchdog and the follower. Runs under the agent's own Python."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

VERIFYING = ("verify_master_pubkey_sign", "always_verify_signature")


def options_for_one_sign_in() -> dict[str, Any]:
    import salt.config
    import salt.minion

    options: dict[str, Any] = salt.config.minion_config("/etc/salt/minion")
    options.update(retry_dns=0, auth_timeout=10, auth_tries=1)
    if isinstance(options["master"], list):
        options["master"] = options["master"][0]
    options.update(salt.minion.prep_ip_port(options))
    options.update(salt.minion.resolve_dns(options, fallback=False))
    return options


def signs_in(verifying: str) -> None:
    """Fail unless the master lets the minion's key in, and passes its check by signature, or else by the pinned key."""
    import salt.crypt

    options = {**options_for_one_sign_in(), **dict.fromkeys(VERIFYING, verifying == "true")}
    granted = salt.crypt.SAuth(options).sign_in(safe=False)
    # Salt's own shutdown waits for its sockets.
    os._exit(not isinstance(granted, dict))


def stopped() -> None:
    """Tell the master that the minion has stopped. `salt-call` would send a return after that, and sign in again."""
    import signal

    import salt.channel.client

    # Salt waits for ever if the key has been revoked already.
    signal.alarm(15)
    options = options_for_one_sign_in()
    channel, minion = salt.channel.client.ReqChannel.factory(options), options["id"]
    auth, sign_in = channel.auth, channel.auth.authenticate
    # The revocation may overtake the reply. Salt then can't read that, and would offer the revoked key again.
    auth.authenticate = lambda: os._exit(0) if auth.authenticated else sign_in()
    event = {"cmd": "_minion_event", "id": minion, "tag": f"provision/minion/{minion}/stopped", "data": {}}
    channel.send(dict(event, tok=auth.gen_token(b"salt")), tries=1)
    os._exit(0)


COMMANDS: dict[str, Callable[..., None]] = {each.__name__: each for each in (signs_in, stopped)}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])

"""Loads the master's config as Salt does, and checks that this master can be worked with."""

from __future__ import annotations

import contextlib
import os
import pwd
import socket
from typing import Any, Dict

from bridge_wire import BridgeError

Options = Dict[str, Any]


def read(config_dir: str) -> Options:
    import salt.config

    path = os.path.join(config_dir, "master")
    # Salt passes over a file that it can't read, and would give us another master's defaults.
    try:
        os.stat(config_dir)
    except FileNotFoundError:
        raise BridgeError("no_master") from None
    with contextlib.suppress(FileNotFoundError):
        open(path).close()
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(path + ".d"):
            if name.endswith(".conf"):
                open(os.path.join(path + ".d", name)).close()
    options: Options = salt.config.master_config(path, exit_on_config_errors=True)
    options["__role"] = "master"
    return options


def load(config_dir: str, as_masters_user: bool) -> Options:
    options, path = read(config_dir), os.path.join(config_dir, "master")
    try:
        os.listdir(options["pki_dir"])
    except FileNotFoundError:
        configured = os.path.exists(path) or os.path.exists(path + ".d")
        raise BridgeError("stopped" if configured else "no_master") from None
    if as_masters_user:
        become(options["user"])
    _check_running(options)
    return options


def become(user: str) -> None:
    """Work as the master's user: a key that the master can't read makes it stop answering everyone."""
    account = pwd.getpwnam(user)
    if os.geteuid() == account.pw_uid:
        return
    if os.geteuid() != 0:
        raise BridgeError("privilege", f"it runs as {user}")
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.update(HOME=account.pw_dir, USER=user, LOGNAME=user)


def _check_running(options: Options) -> None:
    try:
        if options["ipc_mode"] == "tcp":
            socket.create_connection(("127.0.0.1", options["tcp_master_pub_port"]), timeout=5).close()
        else:
            with socket.socket(socket.AF_UNIX) as bus:
                bus.connect(os.path.join(options["sock_dir"], "master_event_pub.ipc"))
    except (FileNotFoundError, ConnectionRefusedError):
        raise BridgeError("stopped") from None

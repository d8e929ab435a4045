"""What only the minion's own Salt can say of its config, and whether that leads to a master. It writes nothing.

Arguments: the config folder, a proxy's id or "", the master's publish port, and the config files, one on each line.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import salt.config
import salt.utils.network
import salt.utils.yaml

MOST_MASTERS = 8


def say(key: str, value: object = "") -> None:
    print("@provision", key, " ".join(str(value).split()), flush=True)


def is_sound(path: str) -> bool:
    try:
        with open(path, encoding="utf-8") as file:
            if isinstance(salt.utils.yaml.safe_load(file) or {}, dict):
                return True
        line, why = 1, "it is not a table of options"
    except UnicodeError:
        line, why = 1, "it is not UTF-8"
    except OSError:
        return True
    except Exception as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        # What it quotes may be a password.
        why = re.sub(r"""(['"]).{3,}\1""", "(not shown)", getattr(error, "problem", None) or "it is not YAML")
    say("broken", f"{path}:{line}: {why}")
    return False


def say_keys(options: dict[str, Any]) -> None:
    signer = options["master_sign_key_name"] + ".pub"
    for key, name in (("public_key", "minion.pub"), ("master_key", "minion_master.pub"), ("signing_key", signer)):
        with contextlib.suppress(OSError, UnicodeError), open(os.path.join(options["pki_dir"], name)) as file:
            for line in file.read(4096).splitlines():
                say(key, line)


def trouble_reaching(host: str, kind: str, port: int) -> tuple[str, str] | None:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except (socket.gaierror, UnicodeError):
        return "unresolved", host
    except OSError as error:
        return f"{kind}_blocked", f"{host} port {port}: {error.strerror or error}"
    return None


def try_masters(options: dict[str, Any], masters_publish_port: int) -> None:
    if options["master_type"] not in ("str", "failover", "distributed"):
        return
    # Only a port other than the default outranks the one that the master names.
    own_port = int(options.get("publish_port", 4505))
    publish_port = masters_publish_port if own_port == 4505 else own_port
    masters, trials = options["master"] if isinstance(options["master"], list) else [options["master"]], []
    for master in map(str, masters[:MOST_MASTERS]):
        try:
            host, port = salt.utils.network.parse_host_port(master)
        except ValueError:
            host, port = master, None
        trials += [(str(host), "publish", publish_port), (str(host), "return", port or int(options["master_port"]))]
    with ThreadPoolExecutor(2 * MOST_MASTERS) as pool:
        troubles = list(pool.map(lambda trial: trouble_reaching(*trial), trials))
    for trouble in dict.fromkeys(filter(None, troubles)):
        say(*trouble)


def main(folder: str, proxy: str, publish_port: str, files: str) -> None:
    if not all([is_sound(path) for path in files.splitlines()]):
        return
    if proxy:
        options = salt.config.proxy_config(f"{folder}/proxy", minion_id=proxy)
    else:
        options = salt.config.minion_config(f"{folder}/minion")
    say("id", options["id"])
    say("verifies", bool(options["verify_master_pubkey_sign"]))
    say("always_verifies", bool(options["always_verify_signature"]))
    if options["master_finger"] and options["hash_type"] == "sha256":
        say("master_finger", options["master_finger"])
    say_keys(options)
    try_masters(options, int(publish_port))
    say("checked")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""salt_reads.py CONFIG_DIR map|roster FILE: prints what real salt-cloud or salt-ssh makes of each machine."""

import json
import sys

import salt.cloud
import salt.config
import salt.roster
import salt.utils.cloud

folder, kind, path = sys.argv[1:]


def from_map():
    options = dict(salt.config.cloud_config(f"{folder}/cloud"), map=path, parallel=False)
    # It would ask each cloud for its machines.
    salt.cloud.Map.map_providers_parallel = lambda *_, **__: {}
    for machine in salt.cloud.Map(options).map_data()["create"].values():

        def value(key, default=None, machine=machine):
            return salt.config.get_cloud_config_value(key, machine, options, default=default)

        minion = salt.utils.cloud.minion_config(options, machine)
        for own_default in ("id", "log_level", "hash_type"):
            del minion[own_default]
        yield {
            "id": machine["name"],
            "profile": machine["profile"],
            "provider": machine["provider"].split(":")[0],
            "driver": machine["driver"],
            "host": value("ssh_host", machine["name"]),
            "port": int(value("ssh_port", 22)),
            "user": value("ssh_username", "root"),
            "grains": minion.pop("grains"),
            "minion": minion,
            "requires": machine.get("requires", []),
            "key": value("key_filename", value("ssh_keyfile")),
        }


def from_roster():
    options = dict(salt.config.master_config(f"{folder}/master"), roster_file=path)
    for name, target in salt.roster.Roster(options, "flat").targets("*", "glob").items():
        login = {key: target.get(key, options[f"ssh_{key}"]) for key in ("user", "port")}
        yield {
            "id": name,
            "host": target["host"],
            "user": login["user"],
            "port": int(login["port"]),
            "key": target.get("priv"),
        }


for each in from_map() if kind == "map" else from_roster():
    print(json.dumps(each))

"""The commands that are timed. Each returns what it measured, by name."""

from __future__ import annotations

import collections
import json
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab

# The least that salt-cloud can be given to do: no package manager, no download, and no wait for the minion.
DEPLOY = """#!/bin/sh -e
mkdir -p /opt/saltstack /etc/salt/pki/minion
[ ! -f /tmp/agent.tar.xz ] || tar -xf /tmp/agent.tar.xz -C /opt/saltstack
cd /tmp/.saltcloud-*/
cp minion.pem minion.pub master_sign.pub /etc/salt/pki/minion/
cp minion /etc/salt/
systemd-run /opt/saltstack/salt/salt-minion
"""

BY_HAND = """set -e
mkdir -p /opt/saltstack /etc/salt/pki/minion; {unpack}
cd /etc/salt; printf 'id: {name}\\nmaster: {master}\\nverify_master_pubkey_sign: True\\n' >minion
cd pki/minion; echo '{private}' >minion.pem; echo '{public}' >minion.pub; echo '{signer}' >master_sign.pub
printf '[Service]\\nExecStart=/opt/saltstack/salt/salt-minion\\n[Install]\\nWantedBy=multi-user.target\\n' \\
  >/etc/systemd/system/salt-minion.service
systemctl -q enable --now salt-minion"""


def provision(names, *flags, outcome="enrolled"):
    """To the answered ping, with every check on."""
    return _timed(names, outcome, "-p", "saltify", *names, *flags)


def change(names: list[str], *words: str) -> dict[str, float]:
    """A command that must update all the master's minions, which are `names`."""
    os.sync()
    return _timed(names, "updated", *words, "--all", "-y")


def _timed(names: list[str], outcome: str, *words: object) -> dict[str, float]:
    jobs, masters_cpu, began = lab.jobs(), lab.masters_cpu(), time.monotonic()
    # The usual limit of a login shell.
    command = ["prlimit", "--nofile=1024", "provision", *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    usage: dict[str, float] = {}
    sampler = threading.Thread(target=_sample, args=(process, usage))
    if len(names) > 1:
        sampler.start()
    lines = [(time.monotonic() - began, line) for line in process.stdout or ()]
    status, seconds = process.wait(), time.monotonic() - began
    if status != 0 or sum(f": {outcome} in " in line for _, line in lines) != len(names):
        sys.exit("".join(line for _, line in lines[-40:]))
    measured = {"s": seconds}
    if len(names) > 1:
        sampler.join()
        totals = {"s": seconds, "CPU s": usage["cpu"], "master CPU s": lab.masters_cpu() - masters_cpu}
        totals["jobs"] = lab.jobs() - jobs
        measured.update({f"{what} a host": value / len(names) for what, value in totals.items()})
        measured.update(MiB=usage["mib"], descriptors=usage["descriptors"])
    return {**measured, **_stages(names, outcome, lines)}


def _stages(names: list[str], outcome: str, lines: list[tuple[float, str]]) -> dict[str, float]:
    """How long a host is in each, on average. Hosts wait side by side, so this is more than its share of the time."""
    current: dict[str, tuple[str, float]] = {}
    spent: dict[str, float] = collections.defaultdict(float)
    known = set(names)
    for at, line in lines:
        found = re.match(rf"(?:\[.*?\] )?(\S+): (?:(\w+): |{outcome} in )", line)
        if found and found[1] in known:
            if found[1] in current:
                stage, since = current.pop(found[1])
                spent[f"  {stage}, s"] += (at - since) / len(names)
            if found[2]:
                current[found[1]] = (found[2], at)
    return spent


def over_the_bus(count, *command):
    """A command that prints a line for each of `count` minions, and exits 0 only if all have answered."""
    jobs, usage = lab.jobs(), {}
    os.sync()
    began = time.monotonic()
    process = subprocess.Popen(["prlimit", "--nofile=1024", *command], stdout=subprocess.PIPE, text=True)
    sampler = threading.Thread(target=_sample, args=(process, usage))
    sampler.start()
    lines = list(process.stdout)
    status, seconds = process.wait(), time.monotonic() - began
    sampler.join()
    if status != 0 or len(lines) != count:
        sys.exit(f"{command} ended with {status}, and {len(lines)} lines:\n{''.join(lines[-5:])}")
    return {"s": seconds, "CPU s": usage["cpu"], "MiB": usage["mib"], "jobs": lab.jobs() - jobs}


def joining(count: int) -> dict[str, float]:
    """The service's figures, while `count` stand-ins join with one shared token."""
    port, usage, jobs = 4507, {"cpu": 0.0, "mib": 0.0}, lab.jobs()
    terms = ("-p", "saltify", "--pattern", "crowd[0-9]+", "--uses", count, "--url", f"https://{lab.MASTER}:{port}")
    token = json.loads(lab.run("provision", "token", "create", *terms, "--json"))["token"]
    with open(lab.HOME / "serve.log", "w") as log:
        service = subprocess.Popen(["provision", "serve", "--listen", f"127.0.0.1:{port}"], stderr=log)
    sampler = threading.Thread(target=_sample, args=(service, usage))
    sampler.start()
    crowd = [sys.executable, "-B", str(lab.HERE / "joiners.py"), str(count), str(port)]
    said = subprocess.run(crowd, input=token, stdout=subprocess.PIPE, text=True, check=False).stdout
    service.terminate()
    sampler.join()
    seconds, lost = map(float, said.split())
    if len(lab.accepted_keys()) != count - lost:
        print((lab.HOME / "serve.log").read_text()[-2000:], f"{len(lab.accepted_keys())} keys", file=sys.stderr)
        lost = max(lost, count - len(lab.accepted_keys()))
    return {"s": seconds, "lost": lost, "CPU s": usage["cpu"], "MiB": usage["mib"], "jobs": lab.jobs() - jobs}


def _sample(process, usage):
    """Its own CPU time and memory, with the bridge's."""
    cpu, usage["mib"], usage["descriptors"] = {}, 0, 0
    while process.poll() is None:
        try:
            lists = Path(f"/proc/{process.pid}/task").glob("*/children")
            children = [pid for each in lists for pid in each.read_text().split()]
            # Until it has run exec, a child shows its parent's memory, which it shares.
            own = os.readlink(f"/proc/{process.pid}/exe")
            family = [str(process.pid), *(pid for pid in children if os.readlink(f"/proc/{pid}/exe") != own)]
            stats = {pid: Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in family}
            usage["descriptors"] = max(usage["descriptors"], len(os.listdir(f"/proc/{process.pid}/fd")))
        except OSError:
            continue
        cpu.update({pid: (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") for pid, stat in stats.items()})
        pages = sum(int(stat[21]) for stat in stats.values())
        usage.update(cpu=sum(cpu.values()), mib=max(usage["mib"], pages * os.sysconf("SC_PAGE_SIZE") / 2**20))
        time.sleep(0.2)


def salt_cloud(names, has_agent):
    """Until it returns. It proves nothing, so the minions are pinged afterwards, off the clock."""
    script, signer = lab.CONFIG / "deploy.sh", lab.PKI / "master_sign.pub"
    script.write_text(DEPLOY)
    minion = f"{{master: {lab.MASTER}, verify_master_pubkey_sign: True}}"
    (lab.CONFIG / "cloud").write_text(f"{{root_dir: {lab.CONFIG.parents[1]}, keysize: 2048, minion: {minion}}}")
    (lab.CONFIG / "cloud.providers").write_text("lab: {driver: saltify}")
    files = "" if has_agent else f", file_map: {{{lab.TARBALL}: /tmp/agent.tar.xz}}"
    (lab.CONFIG / "cloud.profiles").write_text(
        f"onedir: {{provider: lab, key_filename: {lab.HOME}/.ssh/id_ed25519, script: {script}, "
        f"master_sign_pub_file: {signer}{files}}}"
    )
    (lab.CONFIG / "map").write_text(f"onedir: {names}")
    which = ["-p", "onedir", *names] if len(names) == 1 else ["-m", lab.CONFIG / "map", "-P", "-y"]
    began = time.monotonic()
    lab.run("salt-cloud", "-c", lab.CONFIG, *which, env=dict(os.environ, SALT_MASTER_CONFIG=lab.CONFIG / "master"))
    seconds = time.monotonic() - began
    lab.await_answers(names)
    return {"s": seconds}


def floor(names, has_agent):
    """One ssh that streams the tarball into tar, with no check and no undo, and then a ping."""

    def by_hand(name):
        private = lab.run("openssl", "genrsa", "-traditional", "2048")
        public = lab.run("openssl", "rsa", "-pubout", input=private)
        (lab.PKI / "minions" / name).write_text(public)
        unpack = ":" if has_agent else "tar -xJf - -C /opt/saltstack"
        keys = {"private": private, "public": public, "signer": (lab.PKI / "master_sign.pub").read_text()}
        script = BY_HAND.format(name=name, master=lab.MASTER, unpack=unpack, **keys)
        login = ["-i", lab.HOME / ".ssh/id_ed25519", f"-oUserKnownHostsFile={lab.HOME}/.ssh/known_hosts"]
        with open(os.devnull if has_agent else lab.TARBALL, "rb") as tarball:
            lab.run("ssh", *login, f"root@{name}", script, stdin=tarball)

    with lab.events() as events:
        began, awaited = time.monotonic(), {f"salt/minion/{name}/start" for name in names}
        with ThreadPoolExecutor(len(names)) as pool:
            list(pool.map(by_hand, names))
        while awaited:
            awaited.discard((events.get_event(wait=180, full=True) or sys.exit(f"no {awaited}"))["tag"])
    lab.await_answers(names)
    return {"s": time.monotonic() - began}

"""New hosts for each run, and the master that they join."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator

import salt.client
import salt.config
import salt.utils.event

HERE = Path(__file__).resolve().parent
HOME = Path.home()
CONFIG = Path(os.environ["SALT_CONFIG_DIR"])
PKI = CONFIG / "pki/master"
MASTER = os.environ["MASTER_ADDRESS"]
TARBALL = Path(os.environ["LAB_CACHE"], "published/agent.tar.xz")
VERSIONS = os.environ["LAB_VERSIONS"].split()
EARLIER_RELEASE = os.environ["EARLIER_RELEASE"]
HOSTS = Path("/run/lab/hosts")
HOST_KEY = "upper/etc/ssh/ssh_host_ed25519_key.pub"
STAND_IN_PORT = 4600
OPTIONS = salt.config.master_config(str(CONFIG / "master"))

_numbers = itertools.count(1)


def run(*words: object, **more: Any) -> str:
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, check=False, **more)
    if done.returncode != 0:
        sys.exit(f"{words[:3]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def host(*words):
    return run(HERE.parent / "lab/bin/host", *words)


def inside(name, line):
    return host("exec", name, "sh", "-c", line).strip()


def link_of(name: str) -> str:
    return (HOSTS / name / "link").read_text().strip()


def mib_sent_to(name: str) -> float:
    return int(json.loads(run("ip", "-j", "-s", "link", "show", link_of(name)))[0]["stats64"]["tx"]["bytes"]) / 2**20


def provide(version: str, *flags: str) -> None:
    """Without bytecode, as TARBALL is."""
    tree, tar = Path(os.environ["LAB_CACHE"], f"salt-{version}"), HOME / f"{version}.tar"
    if version not in run("provision", "agent", "list", *flags):
        run("tar", "-cf", tar, "-C", tree, "--exclude=__pycache__", "--sort=name", "--owner=0", "--group=0", "salt")
        run("provision", "agent", "add", tar, *flags)


@contextlib.contextmanager
def hosts(count, options=(), delay_ms=0, mbits=math.inf):
    """Their keys go with them: salt-cloud waits 15 s for any accepted minion that is silent.

    Their files stay: an ext4 with no journal is several times as slow to make files where some were just deleted.
    """
    names, wires = [f"host{next(_numbers)}" for _ in range(count)], []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: host("up", name, *options), names))
    with open(HOME / ".ssh/known_hosts", "a") as known:
        known.writelines(f"{name} {(HOSTS / name / HOST_KEY).read_text()}" for name in names)
    for name in names if delay_ms or mbits < math.inf else []:
        command = [sys.executable, HERE / "wire.py", link_of(name), str(delay_ms), str(mbits)]
        wires.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        wires[-1].stdout.readline()
    os.sync()
    yield names
    for wire in wires:
        wire.kill()
        wire.wait()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: host("retire", name), names))
    for name in names:
        (PKI / "minions" / name).unlink()
    shutil.rmtree(os.environ["PROVISION_STATE"], ignore_errors=True)


@contextlib.contextmanager
def stand_ins():
    """Gives the options for hosts whose minion is one of stand_ins.py. All else on them is real."""
    launcher = f"""#!/bin/bash
        (exec -a salt-minion sleep infinity) >/dev/null 2>&1 &
        echo \\$! >/var/run/salt-minion.pid
        cat /etc/salt/minion_id >/dev/tcp/{MASTER}/{STAND_IN_PORT}"""
    command = [sys.executable, "-B", HERE / "stand_ins.py", str(STAND_IN_PORT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as minions:
        minions.stdout.readline()
        try:
            yield ("--before", f"cat >/opt/saltstack/salt/salt-minion <<END\n{launcher}\nEND")
        finally:
            minions.kill()


@contextlib.contextmanager
def crowd(script: str, *arguments: object) -> Iterator[None]:
    """Accepted minions with no machine, which `script` plays."""
    command = [sys.executable, "-B", str(HERE / script), *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as minions:
        if not (minions.stdout and minions.stdout.readline()):
            sys.exit(f"{script} did not start")
        try:
            yield
        finally:
            minions.kill()
    forget_crowd()


def forget_crowd() -> None:
    for key in PKI.glob("minions/crowd*"):
        key.unlink()
    shutil.rmtree(os.environ["PROVISION_STATE"], ignore_errors=True)


def accepted_keys() -> dict[str, str]:
    return {key.name: key.read_text().strip() for key in PKI.glob("minions/*")}


def masters_cpu() -> float:
    """In seconds, of all its processes."""
    return int(Path(os.environ["LAB_CGROUP"], "master-bench/cpu.stat").read_text().split()[1]) / 1e6


def ticks():
    """The machine's CPU time by kind. The last is what a hypervisor stole, which stretches every figure."""
    return [int(count) for count in Path("/proc/stat").read_text().split()[1:9]]


def jobs() -> int:
    return len(list(Path(OPTIONS["cachedir"]).glob("jobs/*/*")))


def logins(name):
    return int(inside(name, "grep -c '^Accepted publickey' /var/log/sshd.log"))


def events() -> Any:
    return salt.utils.event.get_master_event(OPTIONS, OPTIONS["sock_dir"], listen=True)


def await_answers(names, seconds=180):
    silent, deadline = set(names), time.monotonic() + seconds
    with salt.client.LocalClient(mopts=OPTIONS) as client:
        while silent:
            if time.monotonic() > deadline:
                sys.exit(f"no answer from {sorted(silent)}")
            answers = client.cmd(sorted(silent), "test.ping", tgt_type="list", timeout=2)
            silent -= {name for name, answer in answers.items() if answer is True}

"""The cases of docs/performance.md. Each run has new hosts, and the contenders take turns."""

from __future__ import annotations

import argparse
import collections
import os
import shutil
import statistics
import sys
import time
from typing import Iterator

import lab
from contenders import change, floor, joining, over_the_bus, provision, salt_cloud

READY = ("--layer", "agent")
# The contenders that the others of a case are compared with.
YARDSTICKS = {"provision": "ours", "over SSH": "that over SSH"}


def against_both(count=1, options=(), delay_ms=0):
    has_agent = bool(options)
    contenders = {
        "provision": provision,
        "salt-cloud": lambda names: salt_cloud(names, has_agent),
        "floor": lambda names: floor(names, has_agent),
    }
    for who, enrol in list(contenders.items())[: 1 if ARGUMENTS.alone else None]:
        with lab.hosts(count, options, delay_ms) as names:
            yield who, {**enrol(names), "logins": lab.logins(names[0])}


def cold():
    with lab.hosts(1) as names:
        yield "provision", provision(names, "--cache", lab.HOME / f"cold-{names[0]}", "--agent", lab.TARBALL)
    with lab.hosts(1) as names:
        yield "floor", floor(names, has_agent=False)


def no_python() -> Iterator[tuple[str, dict[str, float]]]:
    """The agent is packed by a run that finds no Python of its version."""
    cache, settings = lab.HOME / "no-python", lab.HOME / "no-python-settings"
    if not cache.exists():
        path = f"{os.path.dirname(shutil.which('provision') or '')}:{os.environ['SYSTEM_PATH']}"
        shutil.copytree(os.environ["PROVISION_SETTINGS"], settings)
        with open(settings / "provision.toml", "a") as file:
            file.write(f'master_python = "{sys.executable}"\n')
        apart = dict(os.environ, PATH=path, PROVISION_SETTINGS=str(settings), PROVISION_CACHE=str(cache))
        if lab.run("python3", "-V", env=apart).startswith("Python {}.{}.".format(*sys.version_info)):
            sys.exit("this machine's python3 is of the agent's version")
        lab.run("provision", "agent", "add", lab.TARBALL, env=apart)
        with lab.hosts(1) as names:
            lab.run("provision", "-p", "saltify", *names, env=apart)
    for who, flags in {"provision": (), "with no such Python": ("--cache", cache)}.items():
        with lab.hosts(1) as names:
            yield who, provision(names, *flags)


def tight_cache() -> tuple[str, str]:
    flags = ("--cache", str(lab.HOME / "tight"))
    lab.run("provision", "agent", "add", lab.TARBALL, "--tight", *flags)
    return flags


def slow() -> Iterator[tuple[str, dict[str, float]]]:
    tight = tight_cache()
    contenders = {
        "provision": lambda names: provision(names, *tight),
        "without --tight": provision,
        "floor": lambda names: floor(names, has_agent=False),
    }
    for who, enrol in contenders.items():
        with lab.hosts(1, mbits=20) as names:
            yield who, {**enrol(names), "MiB sent": lab.mib_sent_to(names[0])}


def come_to_rest() -> None:
    """A minion updates its mine 2 s after its start, and one with a job is given Salt's whole wait as it stops."""
    time.sleep(4)


def restart() -> Iterator[tuple[str, dict[str, float]]]:
    steps = {
        "provision": provision,
        "a changed grain": lambda names: provision(names, "--set", "grains.role=web", outcome="updated"),
        "a changed option": lambda names: provision(names, "--set", "minion.log_level=error", outcome="updated"),
        "a rekey": lambda names: change(names, "rekey"),
    }
    with lab.hosts(1, READY) as names:
        for who, step in steps.items():
            yield who, step(names)
            come_to_rest()


def delta() -> Iterator[tuple[str, dict[str, float]]]:
    """The bytes on the host's link, for the whole agent and for an upgrade to it."""
    with lab.hosts(1) as names:
        yield "a first enrolment", {**provision(names), "MiB sent": lab.mib_sent_to(names[0])}
    for who, older, flags in [
        ("within the line", lab.EARLIER_RELEASE, ()),
        ("within the line, with --tight", lab.EARLIER_RELEASE, tight_cache()),
        ("from the line before", lab.VERSIONS[0], ()),
    ]:
        lab.provide(older, *flags)
        with lab.hosts(1) as names:
            provision(names, "--agent", older, *flags)
            come_to_rest()
            before = lab.mib_sent_to(names[0])
            yield who, {**change(names, "upgrade", *flags), "MiB sent": lab.mib_sent_to(names[0]) - before}


def unchanged():
    with lab.hosts(1) as names:
        provision(names)
        yield "provision", provision(names, outcome="unchanged")


def fleet():
    for count in (10, 100):
        with lab.hosts(count, (*READY, "--init", "none")) as names:
            yield f"provision, {count} hosts", provision(names)


def thousand():
    for count in (100, 1000):
        with lab.stand_ins() as light, lab.hosts(count, (*READY, "--init", "none", *light)) as names:
            yield f"provision, {count} hosts", provision(names)


def estate(count):
    """Ten of the minions are real."""
    ping = ("salt", "--timeout=600", "--out=txt", "*", "test.ping")
    patiently = ("--all", "--json", "--quiet", "--timeout=2m")
    with lab.hosts(10, (*READY, "--init", "none")) as names:
        provision(names)
        with lab.crowd("crowd.py", count - len(names), names[0]):
            # The stand-ins learn their answers.
            lab.run("salt", "--timeout=600", "crowd0", "test.ping")
            lab.run("provision", "status", "crowd0", "--timeout=2m")
            shutil.rmtree(os.environ["PROVISION_STATE"])
            yield "salt '*' test.ping", over_the_bus(count, *ping)
            yield "adopt --all", over_the_bus(count, "provision", "adopt", *patiently)
            yield "status --all", over_the_bus(count, "provision", "status", *patiently)


def upgrade(count: int) -> Iterator[tuple[str, dict[str, float]]]:
    """New hosts for each way take no longer than the way back would, and leave neither with what the other did."""
    older, newer = lab.VERSIONS[:2]
    lab.provide(older)
    for who, way in {"over SSH": "ssh", "over Salt": "salt"}.items():
        with lab.hosts(count) as names:
            provision(names, "--agent", older)
            yield who, change(names, "upgrade", "--via", way)
            if (versions := lab.run("salt", "--timeout=60", "--out=txt", "*", "test.version")).count(newer) != count:
                sys.exit(f"not all run {newer}:\n{versions}")


def rekey(count: int) -> Iterator[tuple[str, dict[str, float]]]:
    with lab.crowd("rekeyable.py", count):
        lab.run("provision", "adopt", "--all", "--timeout=2m")
        before = lab.accepted_keys()
        yield f"provision, {count} stand-ins", change(list(before), "rekey")
        if kept := before.items() & lab.accepted_keys().items():
            sys.exit(f"the master still accepts {len(kept)} old keys")


def join(count: int) -> Iterator[tuple[str, dict[str, float]]]:
    yield f"provision serve, {count} stand-ins", joining(count)
    lab.forget_crowd()


CASES = {
    "bare": against_both,
    "no-python": no_python,
    "cold": cold,
    "ready": lambda: against_both(options=READY),
    "far": lambda: against_both(delay_ms=25),
    "slow": slow,
    "unchanged": unchanged,
    "restart": restart,
    "delta": delta,
    "ten": lambda: against_both(count=10),
    "fleet": fleet,
    "thousand": thousand,
    "estate": lambda: estate(1000),
    "large-estate": lambda: estate(10000),
    "upgrade": lambda: upgrade(10),
    "rekey-100": lambda: rekey(100),
    "rekey-1000": lambda: rekey(1000),
    "join-1000": lambda: join(1000),
}


def report(case, runs):
    samples = collections.defaultdict(lambda: collections.defaultdict(list))
    before = lab.ticks()
    for _ in range(runs):
        for who, measured in CASES[case]():
            for what, value in measured.items():
                samples[who][what].append(value)
    spent = [now - then for now, then in zip(lab.ticks(), before)]
    print(f"\n{case}: median (least to most) of {runs}; the hypervisor withheld {spent[7] / sum(spent):.0%} of the CPU")
    for who, measured in samples.items():
        ratio = ""
        for other in (YARDSTICKS.keys() & samples.keys()) - {who}:
            times = statistics.median(measured["s"]) / statistics.median(samples[other]["s"])
            ratio = f", {times:.2f} times {YARDSTICKS[other]}"
        print(f"  {who}{ratio}")
        for what, values in measured.items():
            print(
                f"    {what:20} {statistics.median(values):8.3f} ({min(values):.2f} to {max(values):.2f})", flush=True
            )


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests/bench")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave out salt-cloud, for tuning")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    arguments = parser.parse_args()
    if set(arguments.cases) - CASES.keys():
        parser.error(f"the cases are {', '.join(CASES)}")
    return arguments


def main():
    lab.run("provision", "agent", "add", lab.TARBALL)
    # It warms the cache, and the master.
    with lab.hosts(1) as names:
        provision(names)
    for case in ARGUMENTS.cases or CASES:
        report(case, ARGUMENTS.runs)


ARGUMENTS = parse_arguments()
main()

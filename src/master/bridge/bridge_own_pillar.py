"""Whether the pillar singles an id out, so that a shared token must not give it away."""

from __future__ import annotations

import random
import re
import string
from typing import Iterator

from bridge_pillar import Compilers, leaves
from bridge_wire import BridgeError

SIBLINGS = 10


def find(compilers: Compilers, minion: str) -> str | None:
    """Where it does. A pillar that can't be read is an error, since it may do so."""
    with compilers.of(minion, compilers.likely_grains(minion)) as compiler:
        top, errors = compiler.get_top()
        if errors:
            raise BridgeError("failed", "the pillar's top file does not render")
        for environment, rules in top.items():
            for target, items in rules.items():
                if _names(compilers.spelt_out(target, items), minion):
                    return f"the rule `{target}` of the environment {environment} names it"
        # Templates pick a file by the id, in which they must replace the dots.
        names = {minion, minion.split(".")[0], minion.replace(".", "_"), minion.replace(".", "-")}
        for environment, files in compiler.avail.items():
            for sls in files:
                if names.intersection(sls.split(".")):
                    return f"the file {sls} of the environment {environment} is named after it"
    if not top and not compilers.options.get("ext_pillar"):
        return None
    key = _outlier(compilers, minion)
    return key and f"it alone among ids like it has this `{key}`"


def _names(target: str, minion: str) -> bool:
    """Whether the id stands in the target as a whole word, and not just to be left out."""
    plain = re.sub(r"\bnot\s+[^\s(]+", "", target).replace("\\", "")
    return re.search(rf"(?<![\w.*?-]){re.escape(minion)}(?![\w-]|\.(?!\*))", plain) is not None


def _outlier(compilers: Compilers, minion: str) -> str | None:
    """A key on which made-up ids all agree, and this one differs. What varies with every id is the group's."""
    suspects, usual = _compiled(compilers, minion), None
    for sibling in _siblings(minion):
        theirs = _compiled(compilers, sibling)
        usual = theirs if usual is None else usual
        suspects = {key: own for key, own in suspects.items() if own != theirs.get(key) == usual.get(key)}
        if not suspects:
            break
    return min(suspects, default=None)


def _compiled(compilers: Compilers, minion: str) -> dict[str, str]:
    with compilers.of(minion, compilers.likely_grains(minion)) as compiler:
        pillar = compiler.compile_pillar()
    if any("ext_pillar" in str(error) for error in pillar.pop("_errors", [])):
        raise BridgeError("failed", "an external pillar failed")
    found = leaves(pillar).items()
    return {key.replace(minion, "ID"): repr(value).replace(minion, "ID") for key, value in found}


def _siblings(minion: str) -> Iterator[str]:
    """Ids that differ in its last number, or else at the end of its first label. Asking again gives the same."""
    numbers, chance = list(re.finditer(r"\d+", minion)), random.Random(minion)
    end = numbers[-1].end() if numbers else len(minion.split(".")[0])
    start = numbers[-1].start() if numbers else end - 1
    for count in range(SIBLINGS):
        # Of the same length first, for a group such as web-[0-9].
        length = end - start + (0 if count % 2 == 0 else 6)
        part = minion[start:end]
        while part == minion[start:end]:
            part = "".join(chance.choices(string.digits if numbers else string.ascii_lowercase, k=length))
        yield minion[:start] + part + minion[end:]

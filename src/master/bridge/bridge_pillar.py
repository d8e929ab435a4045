"""What the master's pillar would give an id, by Salt's own compiler."""

from __future__ import annotations

import contextlib
import copy
import re
import uuid
from typing import Any, Iterator

from bridge_config import Options
from bridge_wire import BridgeError


class Pillars:
    def __init__(self, options: Options) -> None:
        self.options = options

    @contextlib.contextmanager
    def compiler(self, minion: str) -> Iterator[Any]:
        import salt.pillar

        compiler = salt.pillar.Pillar(copy.deepcopy(self.options), {"id": minion}, minion, None)
        try:
            yield compiler
        finally:
            compiler.destroy()

    def own_pillar(self, minion: str) -> str | None:
        """Where the pillar singles this id out. A pillar that can't be read is an error, since it may do so."""
        with self.compiler(minion) as compiler:
            top, errors = compiler.get_top()
            if errors:
                raise BridgeError("failed", "the pillar's top file does not render")
            for environment, rules in top.items():
                for target, items in rules.items():
                    if _names(self.spelt_out(str(target), items), minion):
                        return f"the rule `{target}` of the environment {environment} names it"
            # Templates pick a file by the id, in which they must replace the dots.
            names = {minion, minion.split(".")[0], minion.replace(".", "_"), minion.replace(".", "-")}
            for environment, files in compiler.avail.items():
                for sls in files:
                    if names.intersection(sls.split(".")):
                        return f"the file {sls} of the environment {environment} is named after it"
            if not self.options.get("ext_pillar"):
                return None
            own = _external_keys(compiler)
        with self.compiler(_sibling(minion)) as compiler:
            return "an external pillar has keys for it alone" if own - _external_keys(compiler) else None

    def spelt_out(self, target: str, items: list[Any]) -> str:
        """The target, with each nodegroup replaced by what it stands for."""
        import salt.utils.minions

        def expand(name: str) -> str:
            words = salt.utils.minions.nodegroup_comp(name, self.options.get("nodegroups") or {})
            return words if isinstance(words, str) else " ".join(words)

        if {"match": "nodegroup"} in items:
            return expand(target)
        return re.sub(r"N@([^\s)]+)", lambda found: expand(found[1]), target)


def _names(target: str, minion: str) -> bool:
    """Whether the id stands in the target as a whole word, and not just to be left out."""
    plain = re.sub(r"\bnot\s+[^\s(]+", "", target).replace("\\", "")
    return re.search(rf"(?<![\w.*?-]){re.escape(minion)}(?![\w-]|\.(?!\*))", plain) is not None


def _sibling(minion: str) -> str:
    """An id of the same family that nobody has: its last number, or else its first label, is made longer."""
    ends = [found.end() for found in re.finditer(r"\d+", minion)] or [len(minion.split(".")[0])]
    return f"{minion[: ends[-1]]}{uuid.uuid4().int % 10**12}{minion[ends[-1] :]}"


def _external_keys(compiler: Any) -> set[str]:
    pillar, errors = compiler.ext_pillar({})
    if errors:
        raise BridgeError("failed", "an external pillar failed")
    return {key.replace(compiler.minion_id, "ID") for key in leaves(pillar)}


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    """Each value by its path, as pillar.get spells that."""
    if not isinstance(value, dict) or (path and not value):
        return {path: value}
    below = (leaves(child, f"{path}:{key}" if path else str(key)) for key, child in value.items())
    return {key: leaf for found in below for key, leaf in found.items()}

"""Salt's own pillar compiler, for an id that need not exist."""

from __future__ import annotations

import contextlib
import copy
import logging
import re
from typing import Any, Dict, Iterator

from bridge_config import Options

Pillar = Dict[str, Any]


@contextlib.contextmanager
def unlogged() -> Iterator[None]:
    """Salt logs the text that it fails on, and that may be a secret."""
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


class Compilers:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.system: dict[str, Any] | None = None

    def likely_grains(self, minion: str) -> dict[str, Any]:
        """Templates fail without the usual grains, so the master's own system stands in for the machine's."""
        import salt.config
        import salt.loader

        if self.system is None:
            with unlogged():
                options = {**salt.config.DEFAULT_MINION_OPTS, **self.options}
                found = salt.loader.grain_funcs(options)["core.os_data"]()
            self.system = {name: found[name] for name in found if name.startswith(("os", "kernel", "cpuarch", "init"))}
        return dict(self.system, host=minion.split(".")[0], nodename=minion, fqdn=minion)

    @contextlib.contextmanager
    def of(self, minion: str, grains: dict[str, Any], **asked: Any) -> Iterator[Any]:
        """`asked` may have the saltenv and pillarenv that the minion asks for, and options of the master."""
        import salt.pillar

        saltenv, pillarenv = asked.pop("saltenv", None), asked.pop("pillarenv", None)
        options = copy.deepcopy({**self.options, **asked})
        with unlogged():
            # The master overwrites this one grain, so no minion can claim it.
            compiler = salt.pillar.Pillar(options, dict(grains, id=minion), minion, saltenv, pillarenv=pillarenv)
            try:
                yield compiler
            finally:
                compiler.destroy()

    def spelt_out(self, target: object, items: list[Any]) -> str:
        """A rule's target, with each nodegroup replaced by what it stands for."""
        import salt.utils.minions

        def expand(name: str) -> str:
            words = salt.utils.minions.nodegroup_comp(name, self.options.get("nodegroups") or {})
            return words if isinstance(words, str) else " ".join(words)

        if matcher_of(items) == "nodegroup":
            return expand(str(target))
        return re.sub(r"N@([^\s)]+)", lambda found: expand(found[1]), str(target))


def matcher_of(items: list[Any]) -> str:
    return str(next((item["match"] for item in items[::-1] if isinstance(item, dict) and "match" in item), "compound"))


def leaves(value: Any, path: str = "") -> dict[str, Any]:
    """Each value by its path, as pillar.get spells that."""
    if not isinstance(value, dict) or (path and not value):
        return {path: value}
    below = (leaves(child, f"{path}:{key}" if path else str(key)) for key, child in value.items())
    return {key: leaf for found in below for key, leaf in found.items()}

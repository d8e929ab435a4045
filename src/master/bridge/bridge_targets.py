"""Which accepted minions a target means, by the master's own matcher."""

from __future__ import annotations

from typing import Any, Iterator

from bridge_audit_pillar import CLAIM_WORD
from bridge_config import Options
from bridge_store import CacheStore, FileStore
from bridge_wire import BridgeError


def match(options: Options, store: FileStore | CacheStore, kind: str, expression: str) -> dict[str, Any]:
    import salt.utils.minions

    # Without that cache, the matcher answers any compound with every minion.
    if kind != "glob" and not options["minion_data_cache"]:
        raise BridgeError("bad_target", "the master has minion_data_cache off, so it can match only names and globs")
    prefix = {"glob": None, "grain": "G@", "nodegroup": "N@", "compound": ""}[kind]
    whole = [] if prefix is None else [prefix + expression] if prefix else expression.split()
    words = list(_expand(whole, options.get("nodegroups") or {}, ()))
    if any(word.startswith("R@") for word in words):
        raise BridgeError("bad_target", "the master's matcher takes R@ to mean every minion")
    matcher = salt.utils.minions.CkMinions(dict(options, enable_ssh_minions=False))
    # A greedy match may take in the minions of which nothing is cached, and any other those that have no key.
    found = matcher.check_minions(expression, kind, greedy=False)["minions"]
    return {
        "ids": sorted(set(found) & set(store.accepted_ids())),
        "by_claim": any(CLAIM_WORD.search(word) for word in words),
    }


def _expand(words: list[str], groups: dict[str, Any], within: tuple[str, ...]) -> Iterator[str]:
    """The matcher passes over a nodegroup that it can't expand, which may widen the target."""
    for word in words:
        name = word[2:]
        if not word.startswith("N@"):
            yield word
        elif name in within or not isinstance(groups.get(name), (str, list)):
            why = "includes itself" if name in within else "is not in the master's config"
            raise BridgeError("bad_target", f"the nodegroup {name} {why}")
        else:
            members = groups[name].split() if isinstance(groups[name], str) else list(map(str, groups[name]))
            yield from _expand(members, groups, (*within, name))

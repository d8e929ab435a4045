"""What an id would be given: by default, and in each environment, since a minion may ask for any."""

from __future__ import annotations

import fnmatch
from typing import Any

import bridge_top
from bridge_pillar import Compilers, Pillar, leaves, matcher_of
from bridge_stored_pillar import MODULE

MASK = "********"


class Preview:
    def __init__(self, compilers: Compilers) -> None:
        self.compilers = compilers

    def rules(self, minion: str, grains: dict[str, Any], asked: dict[str, Any]) -> list[dict[str, Any]]:
        """Each environment with the rules that match, and whether the minion is given it without asking."""
        grains = self._grains(minion, grains)
        with self.compilers.of(minion, grains, **asked) as compiler:
            given = compiler.top_matches(compiler.get_top()[0])
        with self.compilers.of(minion, grains) as compiler:
            merged, errors = compiler.get_top()
            names = list(dict.fromkeys([*bridge_top.environments(self.compilers.options), *merged]))
        environments = []
        for name in names:
            with self.compilers.of(minion, grains, saltenv=name, pillarenv=name) as compiler:
                own, more_errors = compiler.get_top()
                rules = [
                    self._rule(compiler, name, target, items)
                    for top in (merged, own)
                    for target, items in top.get(name, {}).items()
                    if compiler.top_matches({name: {target: items}})
                ]
            rules = [rule for place, rule in enumerate(rules) if rule not in rules[:place]]
            faults = _briefly([*errors, *more_errors] if name == names[0] else more_errors)
            environments.append({"name": name, "given": name in given, "rules": rules, "errors": faults})
        return environments

    def show(
        self, minion: str, grains: dict[str, Any], asked: dict[str, Any], planned: Pillar | None, reveal: bool
    ) -> dict[str, Any]:
        """`planned` takes the place of the pillar that is stored for the id."""
        import salt.utils.dictupdate

        def shown(pillar: Pillar) -> dict[str, Any]:
            return {key: value if reveal else MASK for key, value in leaves(pillar).items()}

        environments, grains = self.rules(minion, grains, asked), self._grains(minion, grains)
        for environment in environments:
            name, files = environment["name"], [sls for rule in environment["rules"] for sls in rule["sls"]]
            with self.compilers.of(minion, grains, saltenv=name, pillarenv=name) as compiler:
                compiler.get_top()
                pillar, errors = compiler.render_pillar({name: list(dict.fromkeys(files))})
            environment.update(keys=shown(pillar), errors=_briefly([*environment["errors"], *errors]))

        left_out = [*self.compilers.options.get("exclude_ext_pillar", []), *([] if planned is None else [MODULE])]
        with self.compilers.of(minion, grains, exclude_ext_pillar=left_out, **asked) as compiler:
            pillar = compiler.compile_pillar()
        errors = _briefly(pillar.pop("_errors", []))
        pillar = salt.utils.dictupdate.update(pillar, planned or {})
        return {"environments": environments, "keys": shown(pillar), "errors": errors}

    def _grains(self, minion: str, own: dict[str, Any]) -> dict[str, Any]:
        """Those that it last reported, if it exists."""
        import salt.cache

        cache = salt.cache.factory(self.compilers.options)
        reported = (cache.fetch(f"minions/{minion}", "data") or {}).get("grains") or cache.fetch("grains", minion)
        return {**(reported or self.compilers.likely_grains(minion)), **own}

    def _rule(self, compiler: Any, environment: str, target: object, items: list[Any]) -> dict[str, Any]:
        patterns, files = (item for item in items if isinstance(item, str)), compiler.avail.get(environment, [])
        return {
            "target": str(target),
            "matcher": matcher_of(items),
            "where": bridge_top.locate(self.compilers.options, environment, str(target)),
            "sls": [sls for pattern in patterns for sls in fnmatch.filter(files, pattern) or [pattern]],
        }


def _briefly(errors: list[Any]) -> list[str]:
    """Further lines quote the source."""
    return list(dict.fromkeys(str(error).split("\n")[0].split(", render error")[0][:300] for error in errors))

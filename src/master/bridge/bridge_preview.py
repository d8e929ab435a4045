"""What an id would be given: by default, and in each environment, since a minion may ask for any."""

from __future__ import annotations

import fnmatch
import json
from typing import Any, NamedTuple

import bridge_top
from bridge_config import Options
from bridge_pillar import Compilers, Pillar, leaves, matcher_of, unlogged
from bridge_stored_pillar import MODULE

MASK = "********"


class Top(NamedTuple):
    """The rendered top files, with what their compiler knew."""

    rules: dict[str, dict[Any, list[Any]]]
    errors: list[Any]
    files: dict[str, list[str]]
    options: Options


class Preview:
    def __init__(self, compilers: Compilers) -> None:
        self.compilers = compilers
        # A compiler takes a tenth of a second to make, so a fleet shares the tops that no minion can influence.
        self.tops: dict[str, Top] = {}
        self.tops_text: str | None = None
        self.matchers: Any = None

    def rules(self, minion: str, grains: dict[str, Any], asked: dict[str, Any]) -> list[dict[str, Any]]:
        """Each environment with the rules that match, and whether the minion is given it without asking."""
        grains, text = self._grains(minion, grains), bridge_top.fixed_text(self.compilers.options)
        if text is None or text != self.tops_text:
            self.tops, self.tops_text = {}, text

        def matching(top: Top, name: str) -> list[tuple[Any, list[Any]]]:
            rules = top.rules.get(name, {}).items()
            return [rule for rule in rules if self._matches(top, minion, grains, *rule)]

        given, merged = self._top(minion, grains, **asked), self._top(minion, grains)
        names = list(dict.fromkeys([*bridge_top.environments(self.compilers.options), *merged.rules]))
        environments = []
        for name in names:
            own = self._top(minion, grains, saltenv=name, pillarenv=name)
            rules = [self._rule(own, name, *rule) for top in (merged, own) for rule in matching(top, name)]
            rules = [rule for place, rule in enumerate(rules) if rule not in rules[:place]]
            is_given = (given.options["pillarenv"] or name) == name and bool(matching(given, name))
            faults = _briefly([*merged.errors, *own.errors] if name == names[0] else own.errors)
            environments.append({"name": name, "given": is_given, "rules": rules, "errors": faults})
        return environments

    def show(
        self,
        minion: str,
        grains: dict[str, Any],
        asked: dict[str, Any],
        planned: Pillar | None,
        reveal: bool,
        like: str | None,
    ) -> dict[str, Any]:
        """`planned` takes the place of the pillar that is stored for the id, and `like` lends it its grains."""
        import salt.utils.dictupdate

        def shown(pillar: Pillar) -> dict[str, Any]:
            return {key: value if reveal else MASK for key, value in leaves(pillar).items()}

        grains = self._grains(like or minion, grains)
        environments = self.rules(minion, grains, asked)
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

    def _top(self, minion: str, grains: dict[str, Any], **asked: Any) -> Top:
        key = json.dumps(asked, sort_keys=True)
        if key not in self.tops:
            with self.compilers.of(minion, grains, **asked) as compiler:
                rules, errors = compiler.get_top()
                self.tops[key] = Top(rules, errors, compiler.avail, compiler.opts)
        return self.tops[key]

    def _matches(self, top: Top, minion: str, grains: dict[str, Any], target: Any, items: list[Any]) -> bool:
        """By Salt's own matchers, which its compiler would load anew for each rule."""
        import salt.loader

        if self.matchers is None:
            self.matchers = salt.loader.matchers(top.options)
        options = dict(top.options, id=minion, minion_id=minion, grains=dict(grains, id=minion))
        matcher = matcher_of(items)
        # That matcher would go by the first minion's options.
        if matcher == "nodegroup":
            matcher, target = "compound", f"N@{target}"
        with unlogged():
            return bool(self.matchers[f"{matcher}_match.match"](target, opts=options, minion_id=minion))

    def _rule(self, top: Top, environment: str, target: object, items: list[Any]) -> dict[str, Any]:
        patterns, files = (item for item in items if isinstance(item, str)), top.files.get(environment, [])
        return {
            "target": str(target),
            "matcher": matcher_of(items),
            "where": bridge_top.locate(self.compilers.options, environment, str(target)),
            "sls": [sls for pattern in patterns for sls in fnmatch.filter(files, pattern) or [pattern]],
        }


def _briefly(errors: list[Any]) -> list[str]:
    """Further lines quote the source."""
    return list(dict.fromkeys(str(error).split("\n")[0].split(", render error")[0][:300] for error in errors))

"""Pillar that a minion can reach by something other than its id."""

from __future__ import annotations

import re
from typing import Any, Iterator, Tuple

import bridge_top
from bridge_config import Options
from bridge_pillar import Compilers, matcher_of

# A code, a place, and what it is about.
Finding = Tuple[str, str, str]

CLAIM_MATCHERS = ("grain", "grain_pcre", "pillar", "pillar_pcre", "pillar_exact", "ipcidr", "data")
# The master sets the grain `id` itself.
CLAIM_WORD = re.compile(r"""(?:^|[\s('"])(?:(?![GP]@id:)[GPIJ][^\s@]?|S)@""")
CLAIM_IN_TEMPLATE = re.compile(
    r"""\bgrains\b(?!\s*(?:\.id\b|(?:\[|\.get\(|\.(?:get|item)['"]\]\()\s*['"]id['"]))"""
    r"""|\bmatch\.(?:grain|ipcidr|pillar)|\bconfig\.get\b(?!(?:['"]\])?\(['"]id['"])"""
)
# No rule that is meant for some ids matches all of these.
STRANGERS = ("q7zx0kj", "0-Kx.zq9.invalid", "w_3v")
MOST_IDS = 50


def findings(compilers: Compilers, accepted: list[str]) -> Iterator[Finding]:
    options = compilers.options
    is_templated = False
    for path in bridge_top.files(options):
        for number, line in _templating(bridge_top.numbered(path)):
            is_templated = True
            if CLAIM_IN_TEMPLATE.search(line) or CLAIM_WORD.search(line):
                yield "pillar_by_template", f"{path}:{number}", ""

    # A template can show each id other rules.
    real = [_Top(compilers, minion) for minion in accepted[:: len(accepted) // MOST_IDS + 1] if is_templated]
    strangers = [_Top(compilers, minion) for minion in STRANGERS]
    if any(top.is_broken for top in real) or all(top.is_broken for top in strangers):
        yield "pillar_unreadable", str(next(iter(bridge_top.files(options)), "the top file")), ""
    for environment, target in dict.fromkeys(rule for top in [*strangers, *real] for rule in top.by_claim):
        yield "pillar_by_claim", bridge_top.locate(options, environment, target), f"`{target}` in {environment}"

    # By file, since a template may make a rule of each id, or give each id a file of its own.
    rendered = [top for top in strangers if not top.is_broken] or strangers
    for (environment, target), files in rendered[0].matched.items():
        if environment != "base" and any(all(top.gives(environment, sls) for top in rendered) for sls in files):
            rule = "that a template makes" if rendered[0].minion in target else f"`{target}`"
            yield "pillar_catch_all", bridge_top.locate(options, environment, target), f"{rule} in {environment}"
    yield from _unchecked_gpg(options)


class _Top:
    """One id's rules: of all top files together and of each alone, as a minion can ask for either."""

    def __init__(self, compilers: Compilers, minion: str) -> None:
        self.minion, self.is_broken = minion, False
        self.by_claim: list[tuple[str, str]] = []
        self.matched: dict[tuple[str, str], list[str]] = {}
        for asked in [None, *bridge_top.environments(compilers.options)]:
            with compilers.of(minion, compilers.likely_grains(minion), saltenv=asked, pillarenv=asked) as compiler:
                top, errors = compiler.get_top()
                self.is_broken |= bool(errors)
                for environment in top if asked is None else top.keys() & {asked}:
                    for target, items in top[environment].items():
                        files = [item for item in items if isinstance(item, str)]
                        if files and _is_claim(compilers, target, items):
                            self.by_claim.append((environment, str(target)))
                        elif files and compiler.top_matches({environment: {target: items}}):
                            self.matched.setdefault((environment, str(target)), []).extend(files)

    def gives(self, environment: str, sls: str) -> bool:
        return any(rule[0] == environment and sls in files for rule, files in self.matched.items())


def _templating(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """What each line has within Jinja's braces."""
    text = "\n".join(line for _, line in lines)
    for found in re.finditer(r"\{#.*?#\}|(\{%.*?%\}|\{\{.*?\}\})", text, re.S):
        if found[1]:
            yield text.count("\n", 0, found.start()) + 1, found[1]


def _is_claim(compilers: Compilers, target: object, items: list[Any]) -> bool:
    matcher = matcher_of(items)
    if matcher in CLAIM_MATCHERS:
        return not (matcher.startswith("grain") and str(target).startswith("id:"))
    return matcher in ("compound", "nodegroup") and bool(CLAIM_WORD.search(compilers.spelt_out(target, items)))


def _unchecked_gpg(options: Options) -> Iterator[Finding]:
    if options.get("gpg_decrypt_must_succeed"):
        return
    for root in bridge_top.roots(options):
        for path in sorted(root.rglob("*.sls")):
            for number, line in bridge_top.numbered(path):
                if "-----BEGIN PGP MESSAGE-----" in line and not line.lstrip().startswith("#"):
                    yield "gpg_may_fail", f"{path}:{number}", ""
                    return

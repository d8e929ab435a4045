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
CLAIM_WORD = re.compile(r"(?:^|[\s(])(?![GP]@id:)[GPIJ][^\s@]?@|(?:^|[\s(])S@")
CLAIM_IN_TEMPLATE = re.compile(
    r"""\bgrains\b(?!\s*(?:\.id\b|(?:\[|\.get\(|\.(?:get|item)['"]\]\()\s*['"]id['"]))|\bmatch\.(?:grain|ipcidr|pillar)"""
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
            if CLAIM_IN_TEMPLATE.search(line):
                yield "pillar_by_template", f"{path}:{number}", ""

    # A template can show each id other rules.
    spread = accepted[:: len(accepted) // MOST_IDS + 1] if is_templated else []
    seen: set[Finding] = set()
    for minion in [STRANGERS[0], *spread]:
        for finding in _by_claim(compilers, minion):
            if finding not in seen:
                seen.add(finding)
                yield finding

    open_to = [set(_matched(compilers, stranger)) for stranger in STRANGERS]
    for environment, target in sorted(set.intersection(*open_to)):
        if environment != "base":
            yield "pillar_catch_all", bridge_top.locate(options, environment, target), f"`{target}` in {environment}"
    yield from _unchecked_gpg(options)


def _templating(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """What each line has within Jinja's braces."""
    text = "\n".join(line for _, line in lines)
    for found in re.finditer(r"\{#.*?#\}|(\{%.*?%\}|\{\{.*?\}\})", text, re.S):
        if found[1]:
            yield text.count("\n", 0, found.start()) + 1, found[1]


def _rules(compilers: Compilers, minion: str) -> Iterator[tuple[Any, str, Any, list[Any]]]:
    """Those with files, of all top files together and of each alone, as a minion can ask for either."""
    grains = compilers.likely_grains(minion)
    for asked in [None, *(name for name in compilers.options["pillar_roots"] if name != "__env__")]:
        with compilers.of(minion, grains, pillarenv=asked) as compiler:
            top, errors = compiler.get_top()
            if errors:
                yield compiler, asked or "base", None, []
            for environment, rules in top.items():
                for target, items in rules.items():
                    if asked in (None, environment) and any(isinstance(item, str) for item in items):
                        yield compiler, environment, target, items


def _is_claim(compilers: Compilers, target: object, items: list[Any]) -> bool:
    matcher = matcher_of(items)
    if matcher in CLAIM_MATCHERS:
        return not (matcher.startswith("grain") and str(target).startswith("id:"))
    return matcher in ("compound", "nodegroup") and bool(CLAIM_WORD.search(compilers.spelt_out(target, items)))


def _by_claim(compilers: Compilers, minion: str) -> Iterator[Finding]:
    rules = [(environment, target, items) for _, environment, target, items in _rules(compilers, minion)]
    if any(target is None for _, target, _ in rules):
        yield "pillar_unreadable", bridge_top.locate(compilers.options, "base", "\0"), ""
    for environment, target, items in rules:
        if target is not None and _is_claim(compilers, target, items):
            place = bridge_top.locate(compilers.options, environment, str(target))
            yield "pillar_by_claim", place, f"`{target}` in {environment}"


def _matched(compilers: Compilers, minion: str) -> Iterator[tuple[str, str]]:
    for compiler, environment, target, items in _rules(compilers, minion):
        if target is not None and not _is_claim(compilers, target, items):
            if compiler.top_matches({environment: {target: items}}):
                yield environment, str(target)


def _unchecked_gpg(options: Options) -> Iterator[Finding]:
    if options.get("gpg_decrypt_must_succeed"):
        return
    for root in bridge_top.roots(options):
        for path in sorted(root.rglob("*.sls")):
            for number, line in bridge_top.numbered(path):
                if "-----BEGIN PGP MESSAGE-----" in line and not line.lstrip().startswith("#"):
                    yield "gpg_may_fail", f"{path}:{number}", ""
                    return

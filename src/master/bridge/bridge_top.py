"""The pillar's top files as text, since what Salt makes of them has no lines."""

from __future__ import annotations

import glob
import re
from pathlib import Path
from typing import Iterator

from bridge_config import Options


def environments(options: Options) -> list[str]:
    """With those that `__env__` finds on disk."""
    names = [name for name in options["pillar_roots"] if name != "__env__"]
    for path in options["pillar_roots"].get("__env__", []):
        form = re.compile(re.escape(path.rstrip("/")).replace("__env__", "([^/]+)"))
        found = (form.fullmatch(folder.rstrip("/")) for folder in sorted(glob.glob(path.replace("__env__", "*"))))
        # With no __env__ in the path, any name at all leads there.
        names += [each[1] if each.groups() else "any" for each in found if each and Path(each[0]).is_dir()]
    return list(dict.fromkeys(["base", *names]))


def roots(options: Options, environment: str | None = None) -> list[Path]:
    """Those of `environment` come first."""
    by_name = sorted(options["pillar_roots"].items(), key=lambda item: item[0] != environment)
    paths = (path.replace("__env__", name) for name in (environment or "*", "*") for _, own in by_name for path in own)
    return list(dict.fromkeys(Path(found) for path in paths for found in sorted(glob.glob(path))))


def files(options: Options, environment: str | None = None) -> list[Path]:
    name = options["state_top"].replace("salt://", "").lstrip("/")
    return [root / name for root in roots(options, environment) if (root / name).is_file()]


def numbered(path: Path) -> Iterator[tuple[int, str]]:
    """A file that we may not read has no lines."""
    try:
        return enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), start=1)
    except OSError:
        return iter(())


def locate(options: Options, environment: str, target: str) -> str:
    """The file and line of a rule. One that a template makes has only the likeliest file."""
    rule = re.compile(rf"""\s+(['"]?){re.escape(target)}\1\s*:""")
    paths = files(options, environment)
    for path in paths:
        within = False
        for number, line in numbered(path):
            if re.match(r"""[\w'"]|\{\{""", line):
                within = "{{" in line or line.split(":")[0].strip("'\" ") == environment
            elif within and rule.match(line):
                return f"{path}:{number}"
    return str(paths[0]) if paths else f"the top file of {environment}"


def fixed_text(options: Options) -> str | None:
    """All of the top files, if they are sure to render alike for every minion."""
    text = "\n".join(line for path in files(options) for _, line in numbered(path))
    is_plain = options["renderer"] in ("yaml", "jinja|yaml", "jinja|yaml|gpg", "yaml_jinja")
    has_own_syntax = options.get("jinja_env") or options.get("jinja_sls_env")
    return text if is_plain and not has_own_syntax and not re.search(r"\{[{%]|#!|include", text) else None

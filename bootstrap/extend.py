"""Installs Python packages as salt-pip would, but into a copy of the agent's extras. Runs under its Python.

Arguments: the agent in use, a folder for the copy, a folder of wheels or "", and the requirements.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path


def plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def main(agent: str, staging: str, wheels: str, *requirements: str) -> None:
    name = "extras-{}.{}".format(*sys.version_info)
    extras, scratch = Path(staging, name), Path(staging, "scratch")
    scratch.mkdir(parents=True)
    if Path(agent, name).is_dir():
        shutil.copytree(Path(agent, name), extras, symlinks=True)
    extras.mkdir(exist_ok=True)

    def pip(*words: str) -> None:
        source = ["--no-index", "--find-links", wheels] if wheels else []
        quietly = ["--quiet", "--no-input", "--no-cache-dir", "--disable-pip-version-check", "--no-warn-conflicts"]
        variables = dict(os.environ, PYTHONPATH=str(extras), TMPDIR=str(scratch), PIP_ROOT_USER_ACTION="ignore")
        if subprocess.run(
            [sys.executable, "-m", "pip", "install", *quietly, *source, *words], env=variables
        ).returncode:
            sys.exit("the agent has Python {}.{}".format(*sys.version_info))

    # With --target alone, pip overlooks what the agent has, and would put another Salt in front of it.
    pip("--dry-run", "--report", str(scratch / "report"), *requirements)
    report = json.loads((scratch / "report").read_text(encoding="utf-8"))
    missing = {plain(each["metadata"]["name"]): each["metadata"]["version"] for each in report["install"]}
    if "salt" in missing:
        sys.exit(f"they require Salt {missing['salt']}, which is not the agent's")
    for record in extras.glob("*.dist-info"):
        if plain(record.name.split("-")[0]) in missing:
            shutil.rmtree(record)
    if missing:
        fresh = scratch / "fresh"
        releases = [f"{package}=={version}" for package, version in missing.items()]
        # Under relenv, pip would otherwise uninstall the live agent's copy, wherever the target is.
        pip("--ignore-installed", "--no-deps", "--target", str(fresh), *releases)
        # Merged, since packages such as saltext.* share a folder, which pip would replace whole.
        shutil.copytree(fresh, extras, symlinks=True, dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

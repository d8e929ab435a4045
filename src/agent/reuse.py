"""reuse.py OLD STAGING: completes an unpacked delta with files of the old agent. Runs under that agent's Python."""

import hashlib
import json
import os
import sys
from pathlib import Path


def create(path: Path, content: bytes, mode: int, mtime: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)
    os.chmod(path, mode)
    os.utime(path, (mtime, mtime))


def main(old: Path, staging: Path) -> None:
    listed, new = json.loads((staging / "reuse.json").read_bytes()), staging / "salt"
    for old_name, name, sha256, mode, mtime in listed["files"]:
        content = (old / old_name).read_bytes()
        if hashlib.sha256(content).hexdigest() != sha256:
            sys.exit(f"{old_name} has been changed")
        create(new / name, content, mode, mtime)
    # It is no part of the agent: Python makes anew what is left out here.
    for name, stamp, sha256, mtime in listed["bytecode"]:
        code = (old / name).read_bytes()[len(stamp) :] if (old / name).is_file() else b""
        if hashlib.sha256(code).hexdigest() == sha256:
            create(new / name, bytes(stamp) + code, 0o644, mtime)
    print("@provision reused")


main(*map(Path, sys.argv[1:]))

"""reuse.py OLD STAGING: completes an unpacked delta with files of the old agent. Runs under that agent's Python."""

import hashlib
import json
import os
import sys
from pathlib import Path


def main(old: Path, staging: Path) -> None:
    for old_name, name, sha256, mode, mtime in json.loads((staging / "reuse.json").read_bytes()):
        content, copy = (old / old_name).read_bytes(), staging / "salt" / name
        if hashlib.sha256(content).hexdigest() != sha256:
            sys.exit(f"{old_name} has been changed")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with open(copy, "xb") as file:
            file.write(content)
        os.chmod(copy, mode)
        os.utime(copy, (mtime, mtime))
    print("@provision reused")


main(*map(Path, sys.argv[1:]))

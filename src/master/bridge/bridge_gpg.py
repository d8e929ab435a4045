"""The keyring of the master's GPG renderer."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from bridge_config import Options
from bridge_wire import BridgeError


class Keyring:
    def __init__(self, options: Options) -> None:
        self.folder = Path(options.get("gpg_keydir") or Path(options["conf_file"]).parent / "gpgkeys")
        self.user: str = options["user"]

    def run(self, *words: str, text: str = "") -> str | None:
        """As the master's user, so that its agent and lock files are. `None` if gpg fails."""
        import pwd

        if not shutil.which("gpg"):
            raise BridgeError("no_gpg")
        account = pwd.getpwnam(self.user)

        def become() -> None:
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)

        done = subprocess.run(
            ["gpg", "--homedir", str(self.folder), "--batch", "--no-tty", "--pinentry-mode", "loopback", *words],
            input=text.encode(),
            capture_output=True,
            preexec_fn=become if os.geteuid() != account.pw_uid else None,
            timeout=60,
            check=False,
        )
        return done.stdout.decode() if done.returncode == 0 else None

    def decrypt(self, sealed: str) -> str | None:
        return self.run("--decrypt", text=sealed) if self.folder.is_dir() and shutil.which("gpg") else None

    def encrypt(self, text: str, recipient: str) -> str | None:
        return self.run("--armor", "--trust-model", "always", "--recipient", recipient, "--encrypt", text=text)

    def works_for(self, recipient: str) -> bool:
        return self.folder.is_dir() and self.decrypt(self.encrypt("trial", recipient) or "") == "trial"

    def working_key(self) -> str | None:
        """The fingerprint of the first key with which the master can decrypt, unasked."""
        listed = self.run("--with-colons", "--list-secret-keys") if self.folder.is_dir() else None
        lines = [line.split(":") for line in (listed or "").splitlines()]
        keys = [fields[9] for before, fields in zip(lines, lines[1:]) if before[0] == "sec" and fields[0] == "fpr"]
        return next(filter(self.works_for, keys), None)

    def make_key(self) -> None:
        self.run("--passphrase", "", "--quick-generate-key", "Salt pillar (provision)", "default", "default", "never")

"""Looks at the master's settings, keys and files. provision has the words for what is found."""

from __future__ import annotations

import itertools
import os
import pwd
import re
import stat
import time
from pathlib import Path
from typing import Any, Iterator

import bridge_audit_pillar
from bridge_audit_pillar import Finding
from bridge_config import Options
from bridge_gpg import Keyring
from bridge_pillar import Compilers
from bridge_store import FOLDERS, CacheStore, FileStore
from bridge_top import numbered

SECRET_KEY = re.compile(
    r"""(?<![\w.])(\w*(?:passwd|password|passphrase|token)|\w*secret\w*|priv_key|api_?key|key)['"]?\s*:\s*(.*)""",
    re.IGNORECASE,
)
NO_SECRET = re.compile(
    r"""['"]?(?:sdb://|\{\{|-----BEGIN PGP|USE_KEYRING)|(?:''|""|~|null|none|true|false)?\s*(?:$|[#,}])""",
    re.IGNORECASE,
)


class Audit:
    def __init__(self, compilers: Compilers, store: FileStore | CacheStore, facts: dict[str, Any]) -> None:
        self.compilers, self.store, self.facts = compilers, store, facts
        self.options: Options = compilers.options
        self.config = Path(self.options["conf_file"]).parent
        self.pki = Path(self.options["cluster_pki_dir"] if self.options.get("cluster_id") else self.options["pki_dir"])

    def run(self) -> list[Finding]:
        pillar = bridge_audit_pillar.findings(self.compilers, self.store.accepted_ids())
        return [*self._open_doors(), *self._signing(), *pillar, *self._permissions(), *self._keys()]

    def _setting(self, name: str) -> str:
        """Where it is last set."""
        paths = [self.config / "master", *sorted(self.config.glob("master.d/*.conf"))]
        pattern = re.compile(rf"""['"]?{name}['"]?\s*:""")
        places = [f"{path}:{number}" for path in paths for number, line in numbered(path) if pattern.match(line)]
        return places[-1] if places else str(paths[0])

    def _open_doors(self) -> Iterator[Finding]:
        for name in ("auto_accept", "open_mode"):
            if self.options[name] is True:
                yield name, self._setting(name), ""
        grains = self.options.get("autosign_grains_dir")
        lists = [("autosign_grains", path) for path in sorted(Path(grains).glob("*"))] if grains else []
        lists += [("autosign_file", Path(self.options["autosign_file"]))] if self.options.get("autosign_file") else []
        for code, path in lists:
            entries = [(number, line.strip()) for number, line in numbered(path) if line.strip()[:1] not in ("", "#")]
            for number, line in entries[:1]:
                # A grain's value may be meant as a password.
                yield code, f"{path}:{number}", path.name if code == "autosign_grains" else line
        minutes = int(self.options.get("autosign_timeout", 120))
        for stub in sorted(self.pki.glob("minions_autosign/*")):
            if minutes <= 0 or stub.stat().st_mtime > time.time() - 60 * minutes:
                yield "autosign_stub", str(stub), stub.name

    def _signing(self) -> Iterator[Finding]:
        if not self.facts["signing_key"]:
            yield "not_signing", self._setting("master_sign_pubkey"), ""
        elif self.facts["bad_signature"]:
            yield "bad_signature", str(Path(self.options["pki_dir"]) / self.facts["bad_signature"]), ""

    def _strangers_may(self, path: Path, bits: int) -> bool:
        """`bits` are as for "others". Root's group and the master's own are no strangers."""
        try:
            status = path.stat()
        except OSError:
            return False
        is_own_group = status.st_gid in (0, pwd.getpwnam(self.options["user"]).pw_gid)
        return bool(status.st_mode & (bits if is_own_group else bits | bits << 3))

    def _permissions(self) -> Iterator[Finding]:
        read, write = stat.S_IROTH, stat.S_IWOTH
        folders = list(dict.fromkeys([Path(self.options["pki_dir"]), self.pki]))
        for path in sorted(path for folder in folders for path in folder.glob("*.pem") if not path.is_symlink()):
            if self._strangers_may(path, read | write):
                yield "loose_private_key", str(path), _mode(path)
        for path in [*folders, self.pki / "minions", *sorted(self.pki.glob("minions/*"))]:
            if self._strangers_may(path, write):
                yield "loose_key_store", str(path), _mode(path)
        keyring = Keyring(self.options).folder
        for path in [keyring, *keyring.glob("secring.gpg"), *sorted(keyring.glob("private-keys-v1.d/*"))]:
            if self._strangers_may(path, read | write) and self._strangers_reach(path):
                yield "loose_keyring", str(path), _mode(path)

        names = ("roster", "roster.d/*", "cloud", "cloud.*", "cloud.*.d/*")
        rosters = [self.options.get("roster_file"), *(self.options.get("rosters") or [])]
        paths = {*(path for name in names for path in self.config.glob(name)), *map(Path, filter(None, rosters))}
        for path in sorted(paths):
            if self._strangers_may(path, read) and self._strangers_reach(path):
                yield from itertools.islice(_passwords(path), 1)

    def _strangers_reach(self, path: Path) -> bool:
        return all(self._strangers_may(folder, stat.S_IXOTH) for folder in path.resolve().parents)

    def _keys(self) -> Iterator[Finding]:
        holders: dict[str, list[str]] = {}
        for minion in self.store.all_ids():
            keys = self.store.get(minion)
            for state in ("pending", "denied"):
                if keys[state] is not None:
                    yield f"{state}_key", str(self.pki / FOLDERS[state] / minion), minion
            holders.setdefault("".join((keys["accepted"] or "").split()), []).append(minion)
        for key, minions in holders.items():
            if key and len(minions) > 1:
                yield "shared_key", str(self.pki / "minions" / minions[0]), ", ".join(minions)


def _passwords(path: Path) -> Iterator[Finding]:
    lines = [line for _, line in numbered(path)]
    for number, line in enumerate(lines, start=1):
        found = SECRET_KEY.search(re.split(r"(?:^|\s)#", line)[0])
        if found:
            name, value = found.groups()
            value = "".join(lines[number : number + 1]).strip() if value.startswith(("|", ">")) else value
            is_path = name == "key" and value.lstrip("'\"").startswith(("/", "~"))
            if not is_path and not NO_SECRET.match(value):
                yield "loose_password", f"{path}:{number}", name


def _mode(path: Path) -> str:
    return f"{stat.S_IMODE(os.stat(path).st_mode):04o}"

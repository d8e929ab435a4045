"""`master setup-pillar`: a GPG key, a folder, our external pillar, and the settings that name them. Needs root."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import re
import shutil
from pathlib import Path
from typing import Any, Callable

import bridge_config
from bridge_config import Options
from bridge_gpg import Keyring
from bridge_store import remove_file, replace_file
from bridge_stored_pillar import MODULE, RECIPIENT, folder_of
from bridge_wire import BridgeError

Step = Callable[[], None]


class Setup:
    def __init__(self, options: Options) -> None:
        self.options, self.keyring = options, Keyring(options)
        self.main = Path(options["conf_file"])
        self.drop_in = self.main.parent / "master.d" / "provision-pillar.conf"
        self.modules = self.main.parent / "provision-modules"
        shared = options["cluster_pki_dir"] if options.get("cluster_id") else options["pki_dir"]
        self.folder = folder_of(options) or Path(shared) / "provision-pillar"
        # So that a run that is killed before the restart is taken up again.
        self.restart_mark = self.folder / ".restart-due"
        self.originals: dict[Path, str | None] = {}
        self.steps: list[tuple[str, Step]] = []

    def plan(self, module: str) -> dict[str, Any]:
        self.steps = []
        if not shutil.which("gpg"):
            raise BridgeError("no_gpg")
        if not self.folder.is_dir():
            self.steps.append((f"make the folder {self.folder}", lambda: self._make_own_folder(self.folder)))
        self._plan_key()
        path = self.modules / f"{MODULE}.py"
        restart = not path.exists() or path.read_text() != module
        if restart:
            self.steps.append((f"write the external pillar {path}", lambda: self._write(path, module)))
        restart |= self._plan_config()
        return {"changes": [words for words, _ in self.steps], "restart": restart or self.restart_mark.exists()}

    def apply(self, restart: bool) -> None:
        before = self.options.get("ext_pillar") or []
        for _, step in self.steps:
            step()
        if restart:
            self.restart_mark.touch()
        now = bridge_config.read(str(self.main.parent))
        kept = all(entry in now["ext_pillar"] for entry in before)
        kept &= {*(self.options.get("pillar_dirs") or []), str(self.modules)} <= set(now.get("pillar_dirs") or [])
        if not kept or folder_of(now) != self.folder:
            raise self._by_hand()

    def undo(self) -> None:
        """The key and the empty folder stay: they do nothing alone."""
        for path, text in self.originals.items():
            if text is None:
                remove_file(path)
            else:
                self._replace(path, text)
        self.finish()

    def finish(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.restart_mark.unlink()

    def _plan_key(self) -> None:
        recipient = self.folder / RECIPIENT
        if recipient.exists() and self.keyring.works_for(recipient.read_text().strip()):
            return
        if any(self.folder.glob("*.asc")):
            message = f"{self.keyring.folder} lacks the key for the pillar in {self.folder}"
            raise BridgeError("setup_by_hand", f"{message}: restore it, or remove that folder and enrol again")
        key = self.keyring.working_key()
        words = f"use the GPG key {key}" if key else f"make a GPG key in {self.keyring.folder}"
        self.steps.append((words, self._choose_key))

    def _choose_key(self) -> None:
        if not self.keyring.working_key():
            if not self.keyring.folder.is_dir():
                self._make_own_folder(self.keyring.folder)
            self.keyring.make_key()
        key = self.keyring.working_key()
        if not key:
            raise BridgeError("failed", f"gpg could not make a key in {self.keyring.folder}")
        replace_file(self.folder / RECIPIENT, f"{key}\n", 0o644, self.folder)

    def _plan_config(self) -> bool:
        import salt.config

        lacks_entry = folder_of(self.options) is None
        if not lacks_entry and str(self.modules) in (self.options.get("pillar_dirs") or []):
            return False
        entry = f"- {MODULE}: {json.dumps(str(self.folder))}\n"
        text = f"# Written by provision.\npillar_dirs: {json.dumps([str(self.modules)])}\n"
        # Lists in master.d add to one another, but would hide the one in the main file.
        drop_ins = salt.config.include_config(self.options["default_include"], str(self.main), verbose=False)
        if lacks_entry and self.options.get("ext_pillar") and "ext_pillar" not in drop_ins:
            edited = self._with_entry(self.main.read_text(), entry)
            self.steps.append((f"add {MODULE} to ext_pillar in {self.main}", lambda: self._write(self.main, edited)))
        elif lacks_entry:
            text += f"ext_pillar:\n  {entry}"
        self.steps.append((f"write {self.drop_in}", lambda: self._write(self.drop_in, text)))
        return True

    def _with_entry(self, config: str, entry: str) -> str:
        """Adds it at the end of the list, if that has one item on each line."""
        lines, indent, end = (config.rstrip("\n") + "\n").splitlines(keepends=True), None, 0
        start = next((place for place, line in enumerate(lines) if re.match(r"ext_pillar:\s*(#|$)", line)), len(lines))
        for place, line in enumerate(lines[start + 1 :], start + 1):
            if line.strip() and not line.lstrip().startswith("#"):
                if not line.startswith((" ", "- ")):
                    break
                indent, end = indent or re.match(r" *(?=- )", line), place + 1
        if not indent:
            raise self._by_hand()
        return "".join([*lines[:end], indent[0], entry, *lines[end:]])

    def _by_hand(self) -> BridgeError:
        wanted = f"`{MODULE}: {self.folder}` to its ext_pillar, and {self.modules} to any pillar_dirs"
        return BridgeError("setup_by_hand", f"its config can't be changed safely: add {wanted}")

    def _make_own_folder(self, folder: Path) -> None:
        account = pwd.getpwnam(self.options["user"])
        folder.mkdir(mode=0o700)
        os.chown(folder, account.pw_uid, account.pw_gid)

    def _write(self, path: Path, text: str) -> None:
        if not path.parent.is_dir():
            path.parent.mkdir()
            path.parent.chmod(0o755)
        original = path.read_text() if path.exists() else None
        self._replace(path, text)
        self.originals.setdefault(path, original)

    def _replace(self, path: Path, text: str) -> None:
        path = path.resolve()
        old = path.stat() if path.exists() else None
        replace_file(path, text, old.st_mode & 0o777 if old else 0o644, path.parent)
        if old:
            os.chown(path, old.st_uid, old.st_gid)

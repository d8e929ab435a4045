"""Each machine's own pillar: one file per id, encrypted whole, which provision_pillar.py serves."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from bridge_config import Options
from bridge_gpg import Keyring
from bridge_keys import KeyRing
from bridge_pillar import Pillar
from bridge_store import remove_file, replace_file
from bridge_wire import BridgeError

MODULE = "provision_pillar"
RECIPIENT = ".recipient"


def folder_of(options: Options) -> Path | None:
    """`None` until the master is set up."""
    entries = [entry for entry in options.get("ext_pillar") or [] if isinstance(entry, dict)]
    return next((Path(entry[MODULE]) for entry in entries if MODULE in entry), None)


class StoredPillars:
    def __init__(self, options: Options, keys: KeyRing) -> None:
        self.folder, self.keyring, self.keys = folder_of(options), Keyring(options), keys

    def change(self, minion: str, wanted: Pillar) -> dict[str, str | None] | None:
        """The file as it is and as it should be, or `None` if it is right. It changes nothing."""
        before = None
        if self.folder:
            with contextlib.suppress(FileNotFoundError):
                before = (self.folder / f"{minion}.asc").read_text()
        if not wanted:
            return {"before": before, "after": None} if before else None
        if not self.folder or not (self.folder / RECIPIENT).exists():
            raise BridgeError("no_pillar_store", "it is not set up for pillar of a machine's own")
        text = json.dumps(wanted, sort_keys=True)
        if before and self.keyring.decrypt(before) == text:
            return None
        after = self.keyring.encrypt(text, (self.folder / RECIPIENT).read_text().strip())
        if after is None or self.keyring.decrypt(after) != text:
            raise BridgeError("no_pillar_store", f"its key for that is missing from {self.keyring.folder}")
        return {"before": before, "after": after}

    def put(self, minion: str, sealed: str | None) -> None:
        if self.folder and sealed:
            replace_file(self.folder / f"{minion}.asc", sealed, 0o600, self.folder)
        elif self.folder:
            remove_file(self.folder / f"{minion}.asc")
        self.keys.drop_cached_pillar(minion)

"""Where a master keeps keys: files up to 3007, and a cache driver from 3008."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Dict, Optional

from bridge_config import Options

FOLDERS = {
    "accepted": "minions",
    "pending": "minions_pre",
    "rejected": "minions_rejected",
    "denied": "minions_denied",
}
# One id's public key in each state.
Keys = Dict[str, Optional[str]]


def _read(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return None


def flush_folder(folder: Path) -> None:
    """A name that was added or removed is not on the disk until this returns."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def remove_file(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        path.unlink()
        flush_folder(path.parent)


def replace_file(path: Path, text: str, mode: int, staging_folder: Path) -> None:
    handle, staged = tempfile.mkstemp(prefix=".provision-", dir=staging_folder)
    try:
        with os.fdopen(handle, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fchmod(handle, mode)
            os.fsync(handle)
        os.replace(staged, path)
    except OSError:
        os.unlink(staged)
        raise
    flush_folder(path.parent)


class FileStore:
    """Also serves 3008's default driver, whose own `store` drops the old key before it writes the new."""

    def __init__(self, options: Options) -> None:
        self.own = Path(options["pki_dir"])
        self.shared = Path(options["cluster_pki_dir"]) if options.get("cluster_id") else self.own

    def master_file(self, name: str) -> str | None:
        return _read((self.shared if name == "cluster.pub" else self.own) / name)

    def accepted_ids(self) -> list[str]:
        return sorted(set(os.listdir(self.shared / "minions")) - {".key_cache"})

    def all_ids(self) -> list[str]:
        paths = (path for folder in FOLDERS.values() for path in (self.shared / folder).glob("*"))
        return sorted({path.name for path in paths if path.is_file()} - {".key_cache"})

    def get(self, minion: str) -> Keys:
        return {state: _read(self.shared / folder / minion) for state, folder in FOLDERS.items()}

    def put(self, minion: str, keys: Keys) -> None:
        for state, folder in FOLDERS.items():
            path, key = self.shared / folder / minion, keys.get(state)
            if key is None:
                remove_file(path)
            elif key != _read(path):
                # Staged outside minions/, where any file at all can sign in.
                replace_file(path, key, 0o644, self.shared)
        # With `key_cache`, targeting would miss the change until the master next rebuilds this list.
        remove_file(self.shared / "minions" / ".key_cache")


class CacheStore:
    def __init__(self, options: Options) -> None:
        import salt.cache

        self.cache = salt.cache.Cache(options, driver=options["keys.cache_driver"])
        self.own_name = options["id"].rsplit("_master", 1)[0] + ".pub"

    def master_file(self, name: str) -> str | None:
        found = self.cache.fetch("master_keys", self.own_name if name == "master.pub" else name)
        return found.decode() if isinstance(found, bytes) else found or None

    def accepted_ids(self) -> list[str]:
        return sorted(minion for minion in self.cache.list("keys") if self.get(minion)["accepted"])

    def all_ids(self) -> list[str]:
        return sorted({*self.cache.list("keys"), *self.cache.list("denied_keys")})

    def get(self, minion: str) -> Keys:
        keys: Keys = dict.fromkeys(FOLDERS)
        entry = self.cache.fetch("keys", minion)
        if entry:
            keys[entry["state"]] = entry["pub"]
        keys["denied"] = next(iter(self.cache.fetch("denied_keys", minion) or []), None)
        return keys

    def put(self, minion: str, keys: Keys) -> None:
        state = next((state for state in ("rejected", "accepted", "pending") if keys.get(state)), None)
        if state:
            self.cache.store("keys", minion, {"state": state, "pub": keys[state]})
        else:
            self.cache.flush("keys", minion)
        if keys.get("denied"):
            self.cache.store("denied_keys", minion, [keys["denied"]])
        else:
            self.cache.flush("denied_keys", minion)


def open_store(options: Options) -> FileStore | CacheStore:
    in_files = options.get("keys.cache_driver", "localfs_key") == "localfs_key"
    return FileStore(options) if in_files else CacheStore(options)

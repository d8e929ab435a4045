"""Accepting and revoking minion keys."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import Iterator

from bridge_config import Options
from bridge_store import CacheStore, FileStore, Keys, remove_file


def _normal(key: str | None) -> str | None:
    return "\n".join(key.strip().splitlines()) if key is not None else None


class KeyRing:
    def __init__(self, options: Options, store: FileStore | CacheStore, major: int) -> None:
        self.options, self.store, self.major = options, store, major
        self.cachedir = Path(options["cachedir"])

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Keeps out other runs of provision, whatever state folder they use."""
        folder = os.open(self.cachedir, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def swap(self, minion: str, keys: Keys, if_accepted: list[str | None]) -> bool:
        """Set all of an id's keys, unless its accepted key is not one of those expected."""
        with self._locked():
            if _normal(self.store.get(minion)["accepted"]) not in map(_normal, if_accepted):
                return False
            self.store.put(minion, keys)
            return True

    def forget(self, minion: str) -> None:
        """Drop what the master remembers of an id, so that its next holder gets none of it."""
        import salt.cache

        remove_file(self.cachedir / "sessions" / minion)
        self.drop_cached_pillar(minion)
        if self.options.get("preserve_minion_cache"):
            return
        cache = salt.cache.factory(self.options)
        cache.flush(f"minions/{minion}")
        shutil.rmtree(self.cachedir / "minions" / minion, ignore_errors=True)
        if self.major >= 3008:
            self._flush("grains", minion)
            self._flush("mine", minion)

    def drop_cached_pillar(self, minion: str) -> None:
        """With `pillar_cache`, the master would go on serving it for an hour."""
        remove_file(self.cachedir / "pillar_cache" / minion)
        if self.major >= 3008:
            self._flush("pillar", minion, self.options.get("pillar.cache_driver"))

    def _flush(self, bank: str, minion: str, driver: str | None = None) -> None:
        import salt.cache

        cache = salt.cache.factory(self.options, driver=driver or self.options["cache"])
        for name in cache.list(bank):
            if name.split(":")[0] == minion:
                cache.flush(bank, name)

    def rotate(self) -> None:
        """Ask for a new AES key. Until the master makes it, a connected minion still runs jobs."""
        import salt.crypt

        request = self.cachedir / ".dfn"
        with self._locked():
            if self.major < 3007:
                salt.crypt.dropfile(str(self.cachedir), self.options["user"])
                return
            # A request in another master's name is never taken up, and blocks ours.
            with contextlib.suppress(FileNotFoundError):
                if request.read_text() != self.options["id"]:
                    request.unlink()
            salt.crypt.dropfile(str(self.cachedir), self.options["user"], self.options["id"])

    def rotation_pending(self) -> bool:
        return (self.cachedir / ".dfn").exists()

"""What the master knows of many minions at once, and of its own health."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from typing import Any

from bridge_config import Options
from bridge_store import CacheStore, FileStore, Keys

# A stranger writes a pending key, and the largest real one has 1,500 characters.
LONGEST_KEY = 2000


class Estate:
    def __init__(self, options: Options, store: FileStore | CacheStore, major: int) -> None:
        self.options, self.store, self.major = options, store, major

    def keys_of(self, minions: list[str]) -> list[Keys]:
        each = map(self.store.get, minions)
        return [{state: key and key[:LONGEST_KEY] for state, key in keys.items()} for keys in each]

    def cached_at(self, minions: list[str]) -> list[int | None]:
        """When each last sent its grains, as it does at a start and at each refresh of its pillar."""
        import salt.cache

        cache = salt.cache.factory(self.options)

        def updated(minion: str) -> int | None:
            place = ("grains", minion) if self.major >= 3008 else (f"minions/{minion}", "data")
            # Not every driver keeps a time.
            with contextlib.suppress(Exception):
                return int(cache.updated(*place)) if cache.contains(*place) else None
            return None

        return list(map(updated, minions))

    def accepted_at(self, minions: list[str]) -> list[int | None]:
        def written(minion: str) -> int | None:
            if isinstance(self.store, FileStore):
                with contextlib.suppress(OSError):
                    return int((self.store.shared / "minions" / minion).stat().st_mtime)
            return None

        return list(map(written, minions))

    def checkup(self) -> dict[str, Any]:
        folders = [self.options[name] for name in ("cachedir", "pki_dir")]
        keys = (self.store.shared / "minions").glob("*") if isinstance(self.store, FileStore) else []
        return {
            "time": int(time.time()),
            "request_ttl": int(self.options.get("request_server_ttl") or 0),
            "full_folders": [folder for folder in folders if _is_full(folder)],
            "closed_ports": [
                int(self.options[name]) for name in ("publish_port", "ret_port") if not self._listens(name)
            ],
            "unreadable_keys": [str(path) for path in keys if not os.access(path, os.R_OK)][:20],
        }

    def _listens(self, port: str) -> bool:
        interface = self.options["interface"].strip("[]")
        address = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(interface, interface)
        try:
            socket.create_connection((address, int(self.options[port])), timeout=5).close()
        except OSError:
            return False
        return True


def _is_full(folder: str) -> bool:
    room = os.statvfs(folder)
    return room.f_bavail * room.f_frsize < 1 << 20 or (room.f_files > 0 and room.f_favail == 0)

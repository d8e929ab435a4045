"""Looks up sdb:// values as the master would."""

from __future__ import annotations

from typing import Any

from bridge_config import Options


def look_up(options: Options, uri: str, profiles: dict[str, Any]) -> dict[str, Any]:
    """`profiles` are those from salt-cloud's own config. A failure gives only its kind: its text may hold a secret."""
    import salt.utils.sdb

    try:
        value = salt.utils.sdb.sdb_get(uri, {**options, **profiles})
    except Exception as error:
        return {"Err": f"its driver failed with {type(error).__name__}"}
    if value == uri:
        return {"Err": "the master has no such sdb profile"}
    return {"Err": "it is not set"} if value in (None, "") else {"Ok": value}

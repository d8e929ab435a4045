"""An external pillar: gives each minion the pillar that provision has stored for exactly its id.

Written by `provision master setup-pillar`, which replaces it.
"""

from __future__ import annotations

import json
import os
from typing import Any

# Salt's loader supplies these.
__opts__: dict[str, Any]
__salt__: dict[str, Any]


def ext_pillar(minion_id: str, pillar: dict[str, Any], folder: str) -> Any:
    import salt.loader

    try:
        with open(os.path.join(folder, os.path.basename(minion_id) + ".asc"), encoding="ascii") as file:
            sealed = file.read()
    except FileNotFoundError:
        return {}
    # What can't be decrypted is no JSON, so it fails whatever gpg_decrypt_must_succeed says.
    return json.loads(salt.loader.render(__opts__, __salt__)["gpg"](sealed))  # noqa: F821

"""What a minion must be told about this master."""

from __future__ import annotations

import base64
import contextlib
import os
from typing import Any

from bridge_config import Options
from bridge_store import CacheStore, FileStore
from bridge_wire import BridgeError


def gather(options: Options, store: FileStore | CacheStore) -> dict[str, Any]:
    import salt.config

    public_key = store.master_file("cluster.pub" if options.get("cluster_id") else "master.pub")
    if public_key is None:
        raise BridgeError("stopped")

    signing_key = None
    if options["master_sign_pubkey"]:
        name = options["master_sign_key_name"] + ".pub"
        signing_key = store.master_file(name)
        if signing_key is None:
            raise BridgeError("no_signing_key", name)

    bad_signature = None
    if signing_key and options["master_use_pubkey_signature"]:
        name = options["master_pubkey_signature"] or f"{options['id']}_pubkey_signature"
        if not _verifies(signing_key, public_key, store.master_file(name) or ""):
            bad_signature = name

    lax = [name for name in ("open_mode", "auto_accept") if options[name] is True]
    lax += [name for name in ("autosign_file", "autosign_grains_dir") if options.get(name)]
    roots = (options["file_roots"] or {}).get("base") or [] if "roots" in options["fileserver_backend"] else []
    return {
        "file_root": next((root for root in roots if os.path.isdir(root)), None),
        "key_store": _key_store(options),
        "public_key": public_key,
        "signing_key": signing_key,
        "bad_signature": bad_signature,
        "stores_signature": bool(options["master_use_pubkey_signature"]),
        "own_pki_dir": options["pki_dir"] if isinstance(store, FileStore) and not options.get("cluster_id") else None,
        "in_cluster": bool(options.get("cluster_id")),
        "interface": options["interface"],
        "publish_port": int(options["publish_port"]),
        "return_port": int(options["ret_port"]),
        "transport": options["transport"],
        "wants_signed_returns": bool(options["require_minion_sign_messages"]),
        "rotates": bool(options["rotate_aes_key"]),
        "rotation_interval": int(options["loop_interval"]),
        "accepts_strangers": lax,
        "known_options": sorted({*salt.config.VALID_OPTS, *salt.config.DEFAULT_MINION_OPTS}),
    }


def _key_store(options: Options) -> list[str]:
    """A copy of a file has another inode or time of change, and a mount of it has neither."""
    folder = options["cluster_pki_dir"] if options.get("cluster_id") else options["pki_dir"]
    paths = filter(os.path.exists, (f"{folder}/{name}" for name in ("cluster.pub", "master.pub", "minions")))
    return [f"{found.st_ino} {found.st_ctime_ns}" for found in map(os.stat, paths)]


def _verifies(signing_key: str, public_key: str, signature: str) -> bool:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import padding

    signer = serialization.load_pem_public_key(signing_key.encode())
    signed = "\n".join(public_key.strip().splitlines()).encode()
    for digest in (hashes.SHA1(), hashes.SHA224()):
        with contextlib.suppress(InvalidSignature, UnsupportedAlgorithm, ValueError):
            signer.verify(base64.b64decode(signature), signed, padding.PKCS1v15(), digest)
            return True
    return False

"""Makes the master's own keys. Their private halves go to its disk, and nowhere else."""

from __future__ import annotations

import os
from pathlib import Path

from bridge_config import Options
from bridge_store import flush_folder, replace_file
from bridge_wire import BridgeError


class OwnKeys:
    def __init__(self, options: Options) -> None:
        self.options, self.folder = options, Path(options["pki_dir"]).resolve()

    def provide_signing_key(self) -> str:
        private, public = self._paths(self.options["master_sign_key_name"])
        if not (private.exists() and public.exists()):
            self._mint(private, public, "signing_key_pass")
        return public.read_text()

    def replace_own_key(self) -> str:
        private, public = self._paths("master")
        for path in (private, public):
            os.link(path, f"{path}.provision-old")
        flush_folder(self.folder)
        self._mint(private, public, "key_pass")
        return public.read_text()

    def _paths(self, name: str) -> tuple[Path, Path]:
        # From 3008, master.pem is a link to a file that is named after the master.
        private, public = ((self.folder / f"{name}.{kind}").resolve() for kind in ("pem", "pub"))
        if {private.parent, public.parent} != {self.folder}:
            raise BridgeError("failed", f"{name}.pem or {name}.pub is a link that leaves {self.folder}")
        return private, public

    def _mint(self, private: Path, public: Path, passphrase_option: str) -> None:
        import salt.utils.sdb
        from cryptography.hazmat.primitives import serialization as forms
        from cryptography.hazmat.primitives.asymmetric import rsa

        passphrase = salt.utils.sdb.sdb_get(self.options.get(passphrase_option), self.options)
        lock = forms.BestAvailableEncryption(passphrase.encode()) if passphrase else forms.NoEncryption()
        key = rsa.generate_private_key(65537, self.options["keysize"])
        secret = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, lock)
        shown = key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
        replace_file(private, secret.decode(), 0o400, self.folder)
        replace_file(public, shown.decode(), 0o644, self.folder)

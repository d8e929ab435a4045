"""Signs a text with the minion's key. Runs on the machine, under the agent's own Python."""

import sys
from pathlib import Path

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding


def sign(key_file: str, text: str) -> str:
    key = serialization.load_pem_private_key(Path(key_file).read_bytes(), None)
    return bytes(key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())).hex()


print("@provision signature", sign(*sys.argv[1:]))

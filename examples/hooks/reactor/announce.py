#!/usr/bin/env python3
"""Prints the data of a signed event for provision.sls.

announce.py KEY_FILE launch ID HOST [HOST_KEY]
announce.py KEY_FILE terminate ID
"""

import hashlib
import hmac
import json
import sys
import time
from pathlib import Path


def main(key_file: str, *words: str) -> None:
    message = " ".join([str(int(time.time())), *words])
    signature = hmac.new(Path(key_file).read_bytes().strip(), message.encode(), hashlib.sha256).hexdigest()
    print(json.dumps({"message": message, "signature": signature}))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""What the machine's shell can't do itself. Runs there, under the agent's own Python."""

from __future__ import annotations

import os
import socket
import sys
from typing import Any, Callable

OURS_TO_DECIDE = ("id", "verify_master_pubkey_sign", "always_verify_signature")
OWN_LIBCRYPTO = (
    "import ctypes.util as u, glob, sys; u.find_library = lambda name, find=u.find_library, "
    "own=glob.glob(sys.prefix + '/lib/libcrypto.so*'): own[0] if name == 'crypto' else find(name)\n"
)


def say(key: str, value: object = "") -> None:
    print("@provision", key, " ".join(str(value).split()), flush=True)


def lend_libcrypto(site_packages: str) -> None:
    """Salt asks ldconfig for libcrypto. Where that knows none, as on BusyBox, a new agent is pointed at its own."""
    import ctypes.util
    import glob
    import site

    is_new = ".provision-new/" in site_packages
    if is_new and glob.glob(f"{sys.prefix}/lib/libcrypto.so*") and not ctypes.util.find_library("crypto"):
        with open(f"{site_packages}/provision-libcrypto.pth", "w", encoding="utf-8") as file:
            file.write(OWN_LIBCRYPTO)
        site.addpackage(site_packages, "provision-libcrypto.pth", None)


def trial(*endpoints: str) -> None:
    """Load what the daemon needs, then try each "ADDRESS PORT", all at once."""
    import threading

    # `salt-call --local` works without ZeroMQ, so it would prove too little.
    import cryptography.hazmat.primitives.asymmetric.rsa  # noqa: F401
    import salt.version
    import zmq

    zmq.Context().term()
    lend_libcrypto(os.path.dirname(os.path.dirname(salt.version.__file__)))
    import salt.utils.rsax931

    say("version", salt.version.__version__)
    blocked: dict[str, object] = {}

    def reach(endpoint: str) -> None:
        address, port = endpoint.split()
        try:
            socket.create_connection((address, int(port)), timeout=6).close()
        except (OSError, UnicodeError) as error:
            blocked[endpoint] = getattr(error, "strerror", None) or error

    threads = [threading.Thread(target=reach, args=(endpoint,)) for endpoint in endpoints]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for endpoint, why in sorted(blocked.items()):
        say("blocked", f"{endpoint} {why}")
    os._exit(0)  # Unloading Salt takes time, and serves nothing.


def load() -> None:
    """Say whether the minion's code loads. Bytecode is in no manifest, since Python may rewrite it."""
    import importlib.util
    import marshal
    from pathlib import Path

    import salt.minion  # noqa: F401

    for path in Path(sys.prefix, "lib").rglob("*.pyc"):
        code = path.read_bytes()
        # Python compiles anew where the header is wrong, but dies of a body that is.
        if code.startswith(importlib.util.MAGIC_NUMBER) and len(code) >= 16:
            marshal.loads(code[16:])
    say("loads")


def edits(old: str, kept: str) -> None:
    """Copy each file of the old agent that holds something which this new one does not."""
    import shutil
    from pathlib import Path

    for path in Path(old).rglob("*"):
        name = path.relative_to(old)
        is_ours = name.parts[0].startswith(("extras-", ".provision-")) or path.suffix == ".pyc"
        if is_ours or path.is_symlink() or not path.is_file():
            continue
        new = Path(sys.prefix, name)
        # A power cut leaves the start of a file, or zeros.
        if not (new.read_bytes() if new.is_file() else b"").startswith(path.read_bytes().rstrip(b"\0")):
            Path(kept, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, Path(kept, name))


def key(pki: str) -> None:
    """Say whether minion.pem is the other half of minion.pub: a public key alone can be a copy."""
    from cryptography.hazmat.primitives import serialization

    try:
        with open(f"{pki}/minion.pem", "rb") as private, open(f"{pki}/minion.pub", "rb") as public:
            derived = serialization.load_pem_private_key(private.read(), None).public_key()
            stated = serialization.load_pem_public_key(public.read())
    except (OSError, TypeError, ValueError):
        return
    if derived.public_numbers() == stated.public_numbers():
        say("key_pair")


def mint(bits: str, private_path: str, public_path: str) -> None:
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    pair = rsa.generate_private_key(65537, int(bits))
    private = pair.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption())
    public = pair.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    for path, mode, content in ((private_path, 0o400, private), (public_path, 0o644, public)):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)


def jobs(folder: str, seconds: str) -> None:
    """Wait for the minion's running jobs, other than our couriers, and name those that outlast the wait."""
    import contextlib
    import time
    from pathlib import Path

    import msgpack

    def running() -> list[str]:
        functions = []
        for path in Path(folder).glob("*"):
            # A job may end meanwhile, and a killed one leaves its file.
            with contextlib.suppress(OSError, ValueError, KeyError):
                content = path.read_bytes()
                job = msgpack.unpackb(content, strict_map_key=False, unicode_errors="replace")
                command = Path(f"/proc/{job['pid']}/cmdline").read_bytes()
                if b"salt" in command and b"/run/provision-watchdog" not in content:
                    functions.append(job["fun"])
        return functions

    deadline = time.monotonic() + int(seconds)
    while running() and time.monotonic() < deadline:
        time.sleep(0.2)
    for function in running():
        say("running_job", function)


def read_yaml(path: str) -> dict[str, Any]:
    import salt.utils.yaml

    if not os.path.exists(path):
        return {}
    with open(path, encoding="utf-8") as file:
        return dict(salt.utils.yaml.safe_load(file) or {})


def config(drop_in: str, pki: str, proxy: str, applied_grains: str, *also_ours: str) -> None:
    """Name the options on which other files overrule ours, and hand our files to the minion's user."""
    import pwd
    import shutil

    import salt.config

    ours = read_yaml(drop_in)
    used = (
        salt.config.proxy_config("/etc/salt/proxy", minion_id=proxy)
        if proxy
        else salt.config.minion_config("/etc/salt/minion")
    )
    # An adopted minion has no file of ours.
    required = {name: ours[name] for name in OURS_TO_DECIDE + also_ours if name in ours}
    for name, value in dict(required, open_mode=False, pki_dir=pki).items():
        if used[name] != value:
            say("overruled", name)
    for name in ours.keys() - required.keys():
        if used.get(name) != ours[name] and not isinstance(ours[name], (dict, list)):
            say("shadowed", name)
    for name, value in read_yaml(applied_grains).items():
        if (used.get("grains") or {}).get(name, value) != value:
            say("shadowed", f"grains.{name}")
    try:
        pwd.getpwnam(used["user"])
    except KeyError:
        return say("no_user", used["user"])
    for path in filter(os.path.exists, (drop_in, pki, *(f"{pki}/{name}" for name in os.listdir(pki)))):
        shutil.chown(path, used["user"])


def grains(current: str, applied_before: str, wanted: str) -> None:
    """Print the current grains, less those that we set before, plus those that are wanted now."""
    import salt.utils.yaml

    before = read_yaml(applied_before)
    kept = {name: value for name, value in read_yaml(current).items() if name not in before}
    print(salt.utils.yaml.safe_dump({**kept, **read_yaml(wanted)}, default_flow_style=False))


def has_grains(current: str, applied: str) -> None:
    """Fail unless each grain that we set still has its value."""
    held = read_yaml(current)
    sys.exit(any(name not in held or held[name] != value for name, value in read_yaml(applied).items()))


COMMANDS: dict[str, Callable[..., None]] = {
    each.__name__: each for each in (trial, load, edits, key, mint, jobs, config, grains, has_grains)
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])

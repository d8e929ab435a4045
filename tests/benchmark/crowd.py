"""crowd.py COUNT MODEL: that many accepted minions, which each give the answer of the real minion MODEL to any job.

They share one key, have their sessions without signing in, and learn of jobs from the master's event bus. Each answer
is encrypted, and goes through the master's port, checks and job cache as a real one does.
"""

import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lab
import salt.client
import salt.crypt
import salt.payload
import zmq

COUNT, MODEL = int(sys.argv[1]), sys.argv[2]
MODELS_PKI = lab.HOSTS / MODEL / "upper/etc/salt/pki/minion"
TOKEN = salt.crypt.PrivateKey(str(MODELS_PKI / "minion.pem")).encrypt(b"salt")
SESSION = salt.crypt.Crypticle.generate_key_string()
CIPHER = salt.crypt.Crypticle(lab.OPTIONS, SESSION)
NAMES = {f"crowd{number}" for number in range(COUNT)}
own = threading.local()


def answer(name, job, value):
    if not hasattr(own, "socket"):
        own.socket = zmq.Context.instance().socket(zmq.REQ)
        own.socket.connect(f"tcp://{lab.MASTER}:4506")
    load = {"cmd": "_return", "id": name, "jid": job["jid"], "fun": job["fun"], "fun_args": job["arg"], "return": value}
    load.update(retcode=0, success=True, nonce=uuid.uuid4().hex, ts=int(time.time()), tok=TOKEN)
    own.socket.send(salt.payload.dumps({"enc": "aes", "version": 3, "id": name, "load": CIPHER.dumps(load)}))
    own.socket.recv()


def main():
    for name in NAMES:
        (lab.PKI / "minions" / name).write_bytes((MODELS_PKI / "minion.pub").read_bytes())
        Path(lab.OPTIONS["cachedir"], "sessions", name).write_text(SESSION)
    answers = {}
    with ThreadPoolExecutor(8) as pool, lab.events() as events, salt.client.LocalClient(mopts=lab.OPTIONS) as client:
        print(flush=True)
        for event in events.iter_events(tag="salt/job/*/new", match_type="fnmatch", full=True):
            job = event["data"]
            asked, kind = NAMES.intersection(job["minions"]), str((job["fun"], job["arg"]))
            if asked and kind not in answers:
                answers[kind] = client.cmd(MODEL, job["fun"], job["arg"], timeout=60)[MODEL]
            for name in asked:
                pool.submit(answer, name, job, answers[kind])


main()

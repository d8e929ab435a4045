"""stand_ins.py PORT: light minions, for hosts whose salt-minion only sends its id to that port.

Each signs in to the master with the key and config that its host was given, and returns its pings through the master.
They learn of jobs from the master's event bus, so the master holds no subscription of theirs.
"""

import asyncio
import collections
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import lab
import salt.channel.client
import salt.config
import salt.utils.yaml

DEFAULTS = salt.config.apply_minion_config({"__role": "minion", "id": "any"})
started = {}
# Two sign-ins of one id would spoil each other.
turns = collections.defaultdict(threading.Lock)


def send(name, **load):
    asyncio.set_event_loop(asyncio.new_event_loop())
    with turns[name], salt.channel.client.ReqChannel.factory(started[name]) as channel:
        channel.send({"id": name, "tok": channel.auth.gen_token(b"salt"), **load})
    asyncio.get_event_loop().close()


def start(name):
    config = lab.HOSTS / name / "upper/etc/salt"
    own = salt.utils.yaml.safe_load((config / "minion.d/provision.conf").read_text())
    place = {"pki_dir": str(config / "pki/minion"), "master_uri": f"tcp://{lab.MASTER}:4506", "master_ip": lab.MASTER}
    started[name] = {**DEFAULTS, **own, **place, "auth_events": False}
    send(name, cmd="_minion_event", tag=f"salt/minion/{name}/start", data="started", pretag=None)


def answer(name, job):
    send(name, cmd="_return", jid=job["jid"], fun=job["fun"], retcode=0, success=True, **{"return": True})


def complain(done):
    if done.exception():
        print(f"a stand-in failed: {done.exception()!r}", file=sys.stderr)


def await_starts(pool):
    with socket.create_server((lab.MASTER, int(sys.argv[1])), backlog=128) as server:
        while True:
            with server.accept()[0] as caller:
                pool.submit(start, caller.makefile().readline().strip()).add_done_callback(complain)


def main():
    # It works for every minion, but would get no more of the CPU than one host does.
    os.nice(-15)
    with ThreadPoolExecutor(4) as pool, lab.events() as events:
        threading.Thread(target=await_starts, args=(pool,), daemon=True).start()
        print(flush=True)
        for event in events.iter_events(tag="salt/job/*/new", match_type="fnmatch", full=True):
            for name in started.keys() & set(event["data"]["tgt"]):
                pool.submit(answer, name, event["data"]).add_done_callback(complain)


main()

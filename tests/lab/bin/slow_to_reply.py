"""A grain module that makes a master's worker wait before it replies to the word that a minion has stopped."""

import logging
import time

import salt.daemons.masterapi

_pass_on = salt.daemons.masterapi.RemoteFuncs._minion_event


def _pass_on_and_wait(self, load):
    reply = _pass_on(self, load)
    if load.get("tag", "").endswith("/stopped"):
        time.sleep(3)
        logging.getLogger(__name__).error("the reply was held up")
    return reply


# Salt loads a module more than once.
if _pass_on.__name__ != _pass_on_and_wait.__name__:
    salt.daemons.masterapi.RemoteFuncs._minion_event = _pass_on_and_wait

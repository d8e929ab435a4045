"""Prints a master's events as JSON lines, after one empty line that says it is listening."""

import json
import sys

import salt.config
import salt.utils.event

options = salt.config.master_config(sys.argv[1])
events = salt.utils.event.get_master_event(options, options["sock_dir"], listen=True)
print(flush=True)
for event in events.iter_events(full=True):
    print(json.dumps(event, default=str), flush=True)

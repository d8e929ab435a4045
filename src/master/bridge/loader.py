"""Passed to `python -c`. Loads the bridge's modules from the first line of input, so no file is written."""

import gc
import sys

# Loading Salt makes many objects and little garbage.
gc.set_threshold(50_000)
# The current folder may hold a salt/ of its own.
sys.path[:] = [entry for entry in sys.path if entry]

import json  # noqa: E402
import types  # noqa: E402

print('@bridge {"loading": {}}', flush=True)
for name, source in json.loads(sys.stdin.readline()):
    sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name + ".py", "exec"), vars(sys.modules[name]))
sys.modules["bridge_main"].main(*sys.argv[1:])

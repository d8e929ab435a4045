"""Renders one map or roster with Salt's own renderers, and ends. The master need not be running."""

from __future__ import annotations

import contextlib
import io
import json
import logging
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import bridge_config
from bridge_config import Options
from bridge_wire import BridgeError, send

SECONDS = 30
MEMORY = 2 << 30
LARGEST_OUTPUT = 16 << 20
# A line from another machine may have 1 MiB, and JSON spends up to 12 bytes on a character.
PIECE = 1 << 16


class OverLimit(BaseException):
    """Not an Exception, which Salt would report as a mistake in the template."""


def set_limits() -> None:
    def time_is_up(*_: object) -> None:
        raise OverLimit(f"{SECONDS} s")

    signal.signal(signal.SIGALRM, time_is_up)
    signal.alarm(SECONDS)
    # One long operation never gets to the handler.
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS + 5, SECONDS + 5))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))


def import_from(beside: dict[str, str]) -> None:
    """Salt looks only in the master's file_roots."""
    import jinja2
    import salt.utils.jinja

    loader = salt.utils.jinja.SaltCacheLoader
    from_roots = loader.get_source

    def get_source(self: Any, environment: Any, name: str) -> Any:
        if name in beside:
            return beside[name], name, lambda: True
        send("missed", name)
        return from_roots(self, environment, name)

    def join_path(_: Any, name: str, importer: str) -> str:
        is_relative = name.startswith(("./", "../")) and importer in beside and name not in beside
        return os.path.normpath(os.path.join(os.path.dirname(importer), name)) if is_relative else name

    loader.get_source, jinja2.Environment.join_path = get_source, join_path


def stages(text: str, options: Options, renderers: Any) -> list[tuple[str, Any, str]]:
    """Each renderer's name, function and arguments. Salt itself would pass over one that it lacks."""
    import salt.template

    first = text.split("\n", 1)[0]
    line = first[2:].strip() if first.startswith("#!") and not first.startswith("#!/") else "jinja|yaml"
    found = []
    for part in salt.template.OLD_STYLE_RENDERERS.get(line, line).split("|"):
        name = part.strip().split(" ")[0]
        if name != "gpg":
            allowed = options["renderer_blacklist"], options["renderer_whitelist"]
            usable = salt.template.check_render_pipe_str(part.strip(), renderers, *allowed)
            if not usable:
                raise BridgeError("renderer", "the master lacks or forbids a renderer that the first line names")
            found.append((name, *usable[0]))
    return found


def render(options: Options, scratch: str, path: str, text: str, beside: dict[str, str]) -> str:
    import salt.loader

    # Salt caches what a template imports from file_roots.
    cachedir = options["cachedir"] if os.access(options["cachedir"], os.W_OK) else scratch
    options = {**options, "cachedir": cachedir, "file_client": "local", "__fs_update": True, "pillar": {}}
    # Finding the grains takes longer than all the rest.
    uses_salt = any(word in each for word in ("salt[", "salt.", "salt_", "grains") for each in (text, *beside.values()))
    options["grains"] = salt.loader.grains(options) if uses_salt else {}
    functions = salt.loader.minion_mods(options, utils=salt.loader.utils(options))
    renderers = salt.loader.render(options, functions)
    import_from(beside)

    pipe = stages(text, options, renderers)
    # provision reads the YAML itself, so that its limits and its checks of indentation hold.
    if pipe and pipe[-1][0] == "yaml":
        pipe.pop()
    data: Any = io.StringIO(text)
    for name, function, argline in pipe:
        source = path
        if name != "jinja":
            source = os.path.join(scratch, "template")
            Path(source).write_text(text, encoding="utf-8")
        extra = {"argline": argline} if argline else {}
        data = function(data, "base", "", renderers=renderers, tmplpath=source, **extra)
    return str(data.read()) if hasattr(data, "read") else json.dumps(data, indent=1, ensure_ascii=False, default=str)


def failure(error: BaseException) -> dict[str, Any]:
    """Salt's own message quotes the file, which may hold a password."""
    cause = error.__context__ or error
    kind = type(cause).__name__
    if isinstance(cause, MemoryError):
        return {"over_limit": "2 GiB of memory"}
    if isinstance(error, BridgeError):
        said = error.details["message"]
    elif kind in ("TemplateAssertionError", "TemplateRuntimeError") and str(cause).startswith("No "):
        said = str(cause).split("\n")[0]
    else:
        words = {"UndefinedError": "undefined value", "TemplateSyntaxError": "syntax error"}
        said = (
            f"{cause} is neither beside it nor in file_roots" if kind == "TemplateNotFound" else words.get(kind, kind)
        )
    line = getattr(error, "line_num", None) or getattr(cause, "lineno", None)
    return {"failed": {"line": line if isinstance(line, int) else None, "cause": said}}


def answer(config_dir: str, request: dict[str, Any]) -> dict[str, Any]:
    try:
        options = bridge_config.read(config_dir)
        # Whoever can write to file_roots must not get to run code as root.
        with contextlib.suppress(BridgeError):
            bridge_config.become(options["user"])
    except (Exception, SystemExit):
        return {"unavailable": "this user can't load Salt, or the master's config"}
    logging.disable(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            set_limits()
            output = render({**options, **request.pop("globals")}, scratch, **request)
        except OverLimit as limit:
            return {"over_limit": str(limit)}
        except (Exception, SystemExit) as error:
            return failure(error)
        finally:
            signal.alarm(0)
    if len(output.encode()) > LARGEST_OUTPUT:
        return {"over_limit": "16 MiB of output"}
    for start in range(0, len(output), PIECE):
        send("piece", output[start : start + PIECE])
    return {"text": ""}


def main(config_dir: str, purpose: str) -> None:
    send("rendered", answer(os.path.abspath(config_dir), json.loads(sys.stdin.readline())))
    os._exit(0)

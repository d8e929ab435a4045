"""Prints a tar of the bytecode for what a minion loads at its start, from the agent's tar on standard input.

It runs none of that code. A module that is missed here is only compiled on the machine instead.
"""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import gc
import importlib.util
import io
import marshal
import multiprocessing
import os
import re
import struct
import sys
import tarfile
from concurrent.futures import ProcessPoolExecutor
from typing import Iterator

# What the launcher, Salt's loader or a function imports. The rest follows from these modules' own imports.
ROOTS = """sitecustomize encodings.ascii encodings.idna encodings.utf_8 multiprocessing.popen_fork
    multiprocessing.synchronize concurrent.futures.thread zmq.backend.cython tornado.platform.asyncio idna
    cryptography.hazmat.backends.openssl _distutils_hack pkgutil requests.api zmq.sugar salt.modules.timezone
    salt.scripts salt.cli.daemons salt.minion salt.transport.tcp salt.transport.zeromq salt.utils.rsax931
    salt.grains.* salt.log_handlers.* salt.executors.* salt.matchers.list_match salt.renderers.jinja salt.renderers.yaml
    salt.modules.config salt.modules.match salt.modules.mine salt.modules.test _sysconfigdata_* contextvars
    relenv.runtime relenv.common pip._internal importlib.readers importlib_metadata._adapters email.policy
    email.iterators zipp.compat.overlay ctypes._endian pty tracemalloc tornado.queues requests.packages
    urllib3.util.ssltransport salt.ext.backports_abc salt.ext.ssl_match_hostname""".split()
SOURCE = re.compile(r"salt/lib/python(\d+\.\d+)/(?:site-packages/)?(.+?)(?:/__init__)?\.py")
LARGEST_SOURCE = 4 << 20


def index(agent: tarfile.TarFile) -> dict[str, tarfile.TarInfo]:
    """Each module's source, unless its folder has bytecode already."""
    modules, compiled = {}, set()
    for member in agent:
        found = SOURCE.fullmatch(member.name)
        if found and found[1] != "{}.{}".format(*sys.version_info):
            sys.exit("the agent has another Python")
        elif found and member.isfile() and member.size < LARGEST_SOURCE:
            modules[found[2].replace("/", ".")] = member
        elif "/__pycache__" in member.name:
            compiled.add(member.name.partition("/__pycache__")[0])
    return {name: member for name, member in modules.items() if os.path.dirname(member.name) not in compiled}


def head(source: bytes) -> ast.AST:
    """Up to the first definition, where imports are: a tree of the whole costs as much again as compiling."""
    try:
        return ast.parse(re.split(rb"\n(?:class |def |@)", source, maxsplit=1)[0])
    except SyntaxError:
        return ast.parse(source)


def imports(node: ast.AST, package: str) -> Iterator[str]:
    """The modules that may be imported as `node` is run, which a function's body is not."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = [package.rsplit(".", node.level - 1)[0]] if node.level else []
        module = ".".join(above + ([node.module] if node.module else []))
        yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
    elif isinstance(node, ast.If) and re.search("__main__|TYPE_CHECKING|win32|is_windows", ast.dump(node.test)):
        yield from (name for child in node.orelse for name in imports(child, package))
    elif isinstance(node, (ast.Module, ast.If, ast.Try, ast.With)):
        yield from (name for child in ast.iter_child_nodes(node) for name in imports(child, package))


def needed(agent: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    modules = index(agent)
    waiting = [name for root in ROOTS for name in (fnmatch.filter(modules, root) if "*" in root else [root])]
    while waiting:
        name = waiting.pop()
        member, parent = modules.pop(name, None), name.rpartition(".")[0]
        source = member and agent.extractfile(member)
        if member and source:
            text = source.read()
            with contextlib.suppress(SyntaxError, ValueError):
                waiting += [parent, *imports(head(text), name if member.name.endswith("/__init__.py") else parent)]
            yield member, text


def compiled(source: tuple[tarfile.TarInfo, bytes]) -> tuple[tarfile.TarInfo, bytes] | None:
    member, text = source
    try:
        code = compile(text, f"/opt/saltstack/{member.name}", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    # Python uses it only while the source has this time and size.
    stamp = struct.pack("<III", 0, int(member.mtime) & 0xFFFFFFFF, member.size)
    bytecode = importlib.util.MAGIC_NUMBER + stamp + marshal.dumps(code)
    entry = tarfile.TarInfo(importlib.util.cache_from_source(member.name))
    entry.size, entry.mtime = len(bytecode), member.mtime
    return entry, bytecode


def main() -> None:
    gc.disable()
    # Unlike multiprocessing's own pool, this one fails when a worker is killed, and does not hang.
    pool = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    with pool, open(0, "rb") as source, tarfile.open(fileobj=source, mode="r:") as agent:
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", format=tarfile.GNU_FORMAT) as output:
            for entry, bytecode in filter(None, pool.map(compiled, needed(agent), chunksize=16)):
                output.addfile(entry, io.BytesIO(bytecode))


main()

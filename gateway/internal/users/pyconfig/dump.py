"""Run standard input as the config.py in argv[1], as a worker would, and print its settings as literals.

A failure exits 1 and prints the line, a space and the cause.
"""

from __future__ import annotations

import math
import os
import resource
import sys
import traceback
import types
from collections.abc import Mapping

MAX_MEMORY = 2 << 30
MAX_ITEMS = 1000


def literal(value: object, depth: int = 0) -> str:
    """Write value so that the gateway's parser reads it; bytes stand for what it cannot."""
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, str):
        return ascii(str.__str__(value))
    if isinstance(value, int):
        return repr(max(min(int(value), 1 << 64), -(1 << 64)))
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if isinstance(value, Mapping) and depth == 0:
        pairs = (
            f"{literal(k, 1)}: {literal(v, 1)}"
            for k, v in value.items()
            if isinstance(k, (str, int))
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, (tuple, list)) and depth == 0 and len(value) <= MAX_ITEMS:
        return "[" + ", ".join(literal(item, 1) for item in value) + "]"
    return "b''"


def watch_environment(path: str) -> set[str]:
    """Return a set that gathers the variables which the file asks for."""
    asked: set[str] = set()
    get = os.environ.get

    def noting_get(key: str, default: object = None) -> object:
        caller = sys._getframe(1)
        if caller.f_code is os.getenv.__code__ and caller.f_back:
            caller = caller.f_back
        if caller.f_code.co_filename == path:
            asked.add(key)
        return get(key, default)

    vars(os.environ)["get"] = noting_get
    return asked


def run(source: bytes, path: str) -> dict[str, object]:
    """Do what the worker's runpy.run_path does, for source that has been read already."""
    module = types.ModuleType("<run_path>")
    module.__file__ = sys.argv[0] = path
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))  # noqa: S102
    return vars(module)


def main(path: str) -> int:
    # The answer takes a descriptor that children do not inherit; what the file prints is dropped.
    with os.fdopen(os.dup(1), "w", encoding="ascii", errors="replace") as answer:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[1] <= MAX_MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
        asked = watch_environment(path)
        try:
            settings = run(sys.stdin.buffer.read(), path)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - all are reported
            frames = traceback.extract_tb(error.__traceback__)
            lines = [0] + [f.lineno or 0 for f in frames if f.filename == path]
            if isinstance(error, SyntaxError) and error.filename == path:
                lines.append(error.lineno or 0)
            answer.write(f"{lines[-1]} {type(error).__name__}: {error}")
            return 1
        for name in sorted(asked):  # so that the parser sees them, as in a plain file
            answer.write(f"import os; os.getenv({name!a})\n")
        for name, value in settings.items():
            if name.isupper() and name.isascii() and name.isidentifier():
                answer.write(f"{name} = {literal(value)}\n")
    return 0


sys.exit(main(sys.argv[1]))

"""Which lines of Python a function runs. The names on those lines are all that it can have read or written."""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from microtorch.compiler.program import Refusal
from microtorch.nn.modules import members

_WITH_STATE = ("microtorch.nn.modules", "microtorch.optim", "microtorch.distributions")  # their objects have settings
_TABLES = tuple(members.TABLES.values())  # attributes of a module that our lines name by a string
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_BY_NAME = {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "methodcaller", "format", "format_map"}
_BY_IDENTITY = {"IS_OP", "BUILD_SET", "SET_ADD", "BUILD_MAP", "MAP_ADD"}  # a tensor's hash is its identity


class NewLine(Refusal):
    """A dry run came to a line that no real run has."""


def author(code: CodeType, scope: dict[str, Any]) -> str:
    """Who wrote `code`: "user", "microtorch", "microtorch state", or "foreign" for Python's and NumPy's own."""
    return _author(code.co_filename, str(scope.get("__name__")))


@functools.cache
def _author(filename: str, module: str) -> str:
    if module.partition(".")[0] == "microtorch" or module.startswith("namedtuple_"):
        return "microtorch state" if module.startswith(_WITH_STATE) else "microtorch"
    path = Path(filename)
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    is_standard = filename.startswith("<frozen") or (path.is_relative_to(_STANDARD_LIBRARY) and not is_installed)
    return "foreign" if is_standard or module.partition(".")[0] == "numpy" else "user"


class Watcher:
    """Collects what the lines that ran refer to, over all the runs that it has watched."""

    def __init__(self) -> None:
        self.lines: set[tuple[int, int | None, int]] = set()
        self.user_code: dict[int, CodeType] = {}  # by identity: equal code may have other globals
        self.attributes: set[str] = set()
        self.user_attributes: set[str] = set()
        self.globals: dict[tuple[int, str], dict[str, Any]] = {}
        self.imports: set[str] = set()
        self.makes_text = False
        self.reads_any_attribute = False  # as with getattr(x, name)
        self.compares_identities = False  # as with `a is b`
        self.open_classes: set[type] = set()  # classes of ours whose methods do that to `self`

    @contextlib.contextmanager
    def watching(self, explains: Callable[[CodeType], bool] | None = None) -> Iterator[None]:
        """Watch a real run. In a dry run, given `explains`, stop before any code that the guards do not cover."""
        explained: set[int] = set()

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            key = id(frame.f_code), frame.f_lineno, id(frame.f_globals)
            if event == "line" and key not in self.lines:
                if explains:
                    raise NewLine("it takes a new path at each call")
                self.lines.add(key)
                self._note(frame)
            return on_line

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            code = frame.f_code
            if explains and id(code) in self.user_code and id(code) not in explained:
                if not explains(code):
                    raise Refusal(f"it calls {code.co_name}, which was reached in a way that cannot be followed")
                explained.add(id(code))
            return on_line if author(code, frame.f_globals) in ("user", "microtorch state") else None

        earlier, was_collecting = sys.gettrace(), gc.isenabled()
        gc.disable()  # the finalisers that a collection runs are no part of the function
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)
            if was_collecting:
                gc.enable()

    def _note(self, frame: FrameType) -> None:
        """Note what the frame's current line refers to."""
        is_users = author(frame.f_code, frame.f_globals) == "user"
        if is_users:
            self.user_code[id(frame.f_code)] = frame.f_code
        for instruction in dis.get_instructions(frame.f_code):
            if instruction.positions is not None and instruction.positions.lineno == frame.f_lineno:
                name = instruction.argval if instruction.opcode in dis.hasname else None
                if not is_users and instruction.opname == "LOAD_CONST" and instruction.argval in _TABLES:
                    name = instruction.argval
                (self._note_users if is_users else self._note_ours)(frame, instruction.opname, name)

    def _note_users(self, frame: FrameType, operation: str, name: str | None) -> None:
        self.reads_any_attribute |= operation == "MATCH_CLASS" or name in _BY_NAME
        self.makes_text |= operation.startswith("FORMAT_") or name == "str"
        self.compares_identities |= operation in _BY_IDENTITY or name in ("set", "frozenset")
        if name is None:
            return
        if operation == "IMPORT_NAME":
            self.imports.add(name)
        elif operation.endswith(("_GLOBAL", "_NAME")):
            self.globals[id(frame.f_globals), name] = frame.f_globals
        else:
            self.attributes.add(name)
            self.user_attributes.add(name)

    def _note_ours(self, frame: FrameType, operation: str, name: str | None) -> None:
        if operation == "MATCH_CLASS" or name in _BY_NAME:
            self.open_classes.add(type(frame.f_locals.get("self")))
        if name is not None and not operation.endswith(("_GLOBAL", "_NAME")):
            self.attributes.add(name)

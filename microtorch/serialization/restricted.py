"""Unpickling that runs no code from the file.

A pickle is a program for a stack machine. Python's own machine lets it call and change any object that it can name,
and ask for any amount of memory. This one knows only the instructions that build plain data, calls a fixed list of
functions, and does work in proportion to the length of the pickle.
"""

from __future__ import annotations

import pickle
import pickletools
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from microtorch.arrays import devices
from microtorch.arrays.shapes import Size
from microtorch.serialization import vocabulary

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8",
    "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_REBUILDERS = (
    vocabulary.rebuild_tensor,
    vocabulary.rebuild_parameter,
    vocabulary.rebuild_parameter_with_attributes,
    vocabulary.rebuild_with_class,
)


def _encode(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise ValueError("bytes are not stored as latin1")
    return text.encode("latin1")


# The types of the arguments that each may be called with. That rules out, say, `bytearray(10**12)`.
_SIGNATURES: dict[Any, list[tuple[type, ...]]] = {
    OrderedDict: [()],
    Counter: [(dict,)],
    set: [(list,)],
    bytes: [()],
    bytearray: [(), (bytes,)],
    complex: [(float, float)],
    _encode: [(str, str)],
    Size: [(tuple,)],
    devices.device: [(str,), (str, int)],
}
_GLOBALS = {
    **vocabulary.TORCH_NAMES,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "Counter"): Counter,
    ("_codecs", "encode"): _encode,
    **{
        (module, kind.__name__): kind
        for module in ("builtins", "__builtin__")
        for kind in (set, bytes, bytearray, complex)
    },
}


def loads(data: bytes, load_storage: Callable[[Any], Any]) -> Any:
    """The object that `data` describes."""
    machine = _Machine(budget=100_000 + 16 * len(data))
    for instruction, argument in _instructions(data):
        if instruction == "BINPERSID" and machine.stack:  # apart, since an error in map_location is not the file's
            machine.stack[-1] = load_storage(machine.stack[-1])
            continue
        try:
            machine.step(instruction, argument)
        except (IndexError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise pickle.UnpicklingError(f"the checkpoint's pickle is damaged at {instruction}: {error}") from error
    return machine.result


def _instructions(data: bytes) -> Iterator[tuple[str, Any]]:
    try:
        for opcode, argument, _ in pickletools.genops(data):
            yield opcode.name, argument
    except ValueError as error:
        raise pickle.UnpicklingError(f"the checkpoint's pickle is damaged: {str(error)[:200]}") from error


def _refused(what: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"Weights only load failed: the checkpoint uses {what}, and by default only tensors and plain data are loaded. "
        "If you trust the file, pass weights_only=False, which lets it run any code"
    )


def _find(module: Any, name: Any) -> Any:
    if type(module) is not str or type(name) is not str:
        raise TypeError("a name is not text")
    if (module, name) in _GLOBALS:
        return _GLOBALS[module, name]
    path = repr(f"{module}.{name}"[:200])
    raise vocabulary.not_offered(path) if vocabulary.is_pytorch(module) else _refused(path)


class _Machine:
    """The state of one unpickling. Copying or hashing an item spends one unit of `budget`."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.stack: list[Any] = []
        self.marked: list[list[Any]] = []  # the stacks that MARK has set aside
        self.memo: dict[int, Any] = {}
        self.result: Any = None

    def step(self, instruction: str, argument: Any) -> None:
        stack = self.stack
        match instruction:
            case _ if instruction in _LITERALS:
                stack.append(argument)
            case _ if instruction in _CONSTANTS:
                stack.append(_CONSTANTS[instruction])
            case _ if instruction in _EMPTY:
                stack.append(_EMPTY[instruction]())
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "MARK":
                self.marked.append(stack)
                self.stack = []
            case "TUPLE":
                items = self.since_mark()
                self.stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self.pop(int(instruction[-1]))))
            case "APPEND" | "APPENDS":
                items = self.pop(1) if instruction == "APPEND" else self.since_mark()
                self.top(list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self.pop(2) if instruction == "SETITEM" else self.since_mark()
                target = self.top(dict, OrderedDict)
                target.update(zip(self.hashable(items[::2]), items[1::2], strict=True))
            case "ADDITEMS":
                items = self.since_mark()
                self.top(set).update(self.hashable(items))
            case "GLOBAL":
                stack.append(_find(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_find(*self.pop(2)))
            case "REDUCE":
                stack.append(self.call(*self.pop(2)))
            case "BUILD":  # the `_metadata` of a state dict
                attributes = stack.pop()
                self.spend(len(attributes))
                vocabulary.set_attributes(self.top(OrderedDict), attributes)
            case "STOP":
                self.result = stack.pop()
            case "PROTO" | "FRAME":
                pass
            case _:
                raise _refused(f"the pickle instruction {instruction}")

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.marked.pop()
        return items

    def top(self, *kinds: type) -> Any:
        """The object about to be changed. No allowed global is of these kinds, so the pickle itself made it."""
        if type(self.stack[-1]) not in kinds:
            raise TypeError(f"it would change a {type(self.stack[-1]).__name__}")
        return self.stack[-1]

    def call(self, function: Any, arguments: Any) -> Any:
        if not callable(function) or type(arguments) is not tuple:
            raise TypeError("a call has no function or no arguments")
        if function not in _REBUILDERS and tuple(map(type, arguments)) not in _SIGNATURES.get(function, ()):
            raise _refused(f"an unusual call of {function.__name__}")
        self.spend(sum(len(item) for item in arguments if isinstance(item, (str, bytes, tuple, list, dict))))
        if function is set or function is Counter:
            self.hashable(list(arguments[0]))
        if function is Size and any(type(size) is not int for size in arguments[0]):
            raise TypeError("a Size holds something other than ints")
        return function(*arguments)

    def hashable(self, keys: list[Any]) -> list[Any]:
        """`keys`, paid for. Hashing visits a nested tuple each time that it occurs, and recurses with no limit."""
        level = keys
        for _ in range(100):
            self.spend(sum(len(key) for key in level if isinstance(key, tuple)))
            self.spend(sum(key.bit_length() // 64 for key in level if type(key) is int))
            level = [item for key in level if isinstance(key, tuple) for item in key]
            if not level:
                return keys
        raise _refused("a key that is nested 100 deep")

    def spend(self, units: int) -> None:
        self.budget -= units
        if self.budget < 0:
            raise _refused("far more memory or time than its size accounts for")

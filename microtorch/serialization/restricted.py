"""Unpickling that runs no code from the file.

A pickle is a program for a stack machine. Python's own machine lets it call and change any object that it can name,
and ask for any amount of memory. This one knows only the instructions that build plain data, calls a fixed list of
functions, and does work in proportion to the length of the pickle. What a user adds to the list is trusted.
"""

from __future__ import annotations

import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

from microtorch.arrays import devices
from microtorch.arrays.shapes import Size
from microtorch.nn.parameter import Parameter
from microtorch.serialization import allowlist, opcodes, trusting, vocabulary
from microtorch.tensors import Tensor

_LITERALS = {
    "BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8",
    "SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8", "INT", "LONG",
}  # fmt: skip
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_REBUILDERS = (
    vocabulary.rebuild_tensor,
    vocabulary.rebuild_parameter,
    vocabulary.rebuild_parameter_with_attributes,
    vocabulary.rebuild_with_class,
    vocabulary.rebuild_early_tensor,
    *vocabulary.RESULT_REBUILDERS.values(),
)


def _encode(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise ValueError("bytes are not stored as latin1")
    return text.encode("latin1")


# The types of the arguments that each may be called with. That rules out, say, `bytearray(10**12)`.
_SIGNATURES: dict[Any, list[tuple[type, ...]]] = {
    OrderedDict: [(), (list,)],  # Python 2 passes a list of pairs
    Counter: [(dict,)],
    set: [(list,)],
    bytes: [()],
    bytearray: [(), (bytes,)],
    complex: [(float, float)],
    _encode: [(str, str)],
    Size: [(tuple,)],
    devices.device: [(str,), (str, int)],
    str: [(str,)],
    Tensor: [()],
    Parameter: [(), (Tensor, bool)],
}
GLOBALS = {
    **vocabulary.NAMES,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "Counter"): Counter,
    ("_codecs", "encode"): _encode,
    **{("builtins", kind.__name__): kind for kind in (set, bytes, bytearray, complex)},
}


def loads(data: bytes, load_storage: Callable[[Any], Any], encoding: str = "utf-8", errors: str = "strict") -> Any:
    """The object that `data` describes. `encoding` and `errors` are for text that Python 2 wrote."""
    machine = _Machine(budget=100_000 + 16 * len(data))
    for opcode, argument in opcodes.read(data):
        if opcode.name == "BINPERSID" and machine.stack:  # apart, since an error in map_location is not the file's
            machine.stack[-1] = load_storage(machine.stack[-1])
        elif opcode.name in opcodes.PYTHON_2_STRINGS:
            machine.stack.append(_decoded(argument.encode("latin1"), encoding, errors))
        else:
            try:
                machine.step(opcode.name, argument)
            except (IndexError, KeyError, TypeError, ValueError, OverflowError) as error:
                raise pickle.UnpicklingError(f"the checkpoint's pickle is damaged at {opcode.name}: {error}") from error
    return machine.result


def _decoded(raw: bytes, encoding: str, errors: str) -> str | bytes:
    try:
        return raw if encoding == "bytes" else raw.decode(encoding, errors)
    except UnicodeDecodeError as error:
        raise pickle.UnpicklingError(f'text from Python 2 is not {encoding}: pass encoding="latin1"') from error


def _refused(what: str, remedy: str = "") -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"Weights only load failed: the checkpoint uses {what}, and by default only tensors and plain data are loaded. "
        f"{remedy}If you trust the file, pass weights_only=False, which lets it run any code"
    )


def _not_allowed(what: str) -> pickle.UnpicklingError:
    return _refused(what, "To allow just that, load within `with serialization.safe_globals([...]):`. ")


class _Machine:
    """The state of one unpickling. Copying or hashing an item spends one unit of `budget`."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.allowed = allowlist.by_name()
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
            case _ if instruction in opcodes.PUTS:
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case _ if instruction in opcodes.GETS:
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
                for key, value in zip(self.hashable(items[::2]), items[1::2], strict=True):
                    target[key] = value
            case "ADDITEMS":
                items = self.since_mark()
                self.top(set).update(self.hashable(items))
            case "GLOBAL":
                stack.append(self.find(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(self.find(*self.pop(2)))
            case "REDUCE":
                stack.append(self.call(*self.pop(2)))
            case "NEWOBJ":
                cls, arguments = self.pop(2)
                stack.append(cls.__new__(cls, *arguments) if self.is_allowed(cls) else self.call(cls, arguments))
            case "BUILD":
                self.build(stack.pop())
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

    def find(self, module: Any, name: Any) -> Any:
        wanted = opcodes.Global.of(module, name)
        self.spend((len(module) + len(name)) // 64)
        if wanted in GLOBALS:
            return GLOBALS[wanted]
        if str(wanted) in self.allowed:
            return self.allowed[str(wanted)]
        path = repr(str(wanted)[:200])
        raise vocabulary.not_offered(path) if vocabulary.is_pytorch(module) else _not_allowed(path)

    def is_allowed(self, value: Any) -> bool:
        """Whether the user has vouched for `value`."""
        return any(value is allowed for allowed in self.allowed.values())

    def top(self, *kinds: type) -> Any:
        """The object about to be changed. No global is of these kinds, so the pickle itself made it."""
        target = self.stack[-1]
        if type(target) not in kinds and not self.is_allowed(type(target)):
            raise TypeError(f"it would change a {type(target).__name__}")
        return target

    def build(self, state: Any) -> None:
        target = self.stack[-1]
        if type(target) in (Tensor, Parameter):
            vocabulary.fill_early_variable(target, state)
        elif type(target) is OrderedDict:  # the `_metadata` of a state dict
            self.spend(len(state))
            if type(state) is dict and b"_metadata" in state:  # from Python 2, with encoding="bytes"
                state = {"_metadata": state[b"_metadata"]}
            vocabulary.set_attributes(target, state)
        elif self.is_allowed(type(target)):
            trusting.set_state(target, state)
        else:
            raise _not_allowed(f"the state of a '{type(target).__module__}.{type(target).__qualname__}'")

    def call(self, function: Any, arguments: Any) -> Any:
        if not callable(function) or type(arguments) is not tuple:
            raise TypeError("a call has no function or no arguments")
        if self.is_allowed(function):
            return function(*arguments)
        if function not in _REBUILDERS and tuple(map(type, arguments)) not in _SIGNATURES.get(function, ()):
            raise _not_allowed(f"this call of {getattr(function, '__name__', function)}")
        self.spend(sum(len(item) for item in arguments if isinstance(item, (str, bytes, tuple, list, dict))))
        if function is set or function is Counter:
            self.hashable(list(arguments[0]))
        if function is OrderedDict and arguments:
            if any(type(pair) not in (list, tuple) for pair in arguments[0]):
                raise TypeError("an OrderedDict is not made from pairs")
            self.hashable([key for key, _ in arguments[0]])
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

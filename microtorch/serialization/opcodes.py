"""Reading the instructions of a pickle, without carrying them out."""

from __future__ import annotations

import _compat_pickle
import pickle
import pickletools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

PYTHON_2_STRINGS = {"STRING", "BINSTRING", "SHORT_BINSTRING"}  # bytes, which pickletools shows as latin1
PUTS = {"PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"}
GETS = {"GET", "BINGET", "LONG_BINGET"}
TUPLES = {"TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"}


def read(source: Any) -> Iterator[tuple[pickletools.OpcodeInfo, Any]]:
    """Each instruction and its argument, from bytes or a file, up to the end of one pickle."""
    try:
        for opcode, argument, _ in pickletools.genops(source):
            yield opcode, argument
    except ValueError as error:
        raise pickle.UnpicklingError(f"the checkpoint's pickle is damaged: {str(error)[:200]}") from error


class Global(NamedTuple):
    """The name of a class or function."""

    module: str
    name: str

    @classmethod
    def of(cls, module: Any, name: Any) -> Global:
        """Protocol 2 has Python 2's names, such as `__builtin__.long`. These become today's."""
        if type(module) is not str or type(name) is not str:
            raise TypeError("a name is not text")
        renamed = _compat_pickle.IMPORT_MAPPING.get(module, module), name
        return cls(*_compat_pickle.NAME_MAPPING.get((module, name), renamed))

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass
class Survey:
    """What a pickle takes from outside itself."""

    names: set[Global] = field(default_factory=set)
    references: list[Any] = field(default_factory=list)  # its persistent ids


def survey(source: Any) -> Survey:
    """Follow one pickle of any kind. Only literals, names and tuples are made, and None stands for all else."""
    found = Survey()
    stacks: list[list[Any]] = [[]]  # MARK starts another
    memo: dict[int, Any] = {}
    for opcode, argument in read(source):
        try:
            if opcode.name == "MARK":
                stacks.append([])
            elif opcode.name in PUTS:
                memo[len(memo) if argument is None else argument] = stacks[-1][-1]
            else:
                taken = _take(stacks, opcode.stack_before)
                value = memo[argument] if opcode.name in GETS else tuple(taken) if opcode.name in TUPLES else argument
                if opcode.name in ("GLOBAL", "INST", "STACK_GLOBAL"):
                    value = Global.of(*(taken if argument is None else argument.split(" ", 1)))
                    found.names.add(value)
                elif opcode.name == "BINPERSID":
                    found.references += taken
                stacks[-1] += [value] * len(opcode.stack_after)
        except (IndexError, KeyError, TypeError) as error:
            raise pickle.UnpicklingError(f"the checkpoint's pickle is damaged at {opcode.name}: {error}") from error
    return found


def _take(stacks: list[list[Any]], operands: list[pickletools.StackObject]) -> list[Any]:
    """Remove an instruction's operands."""
    count, marked = len(operands), []
    if pickletools.markobject in operands:
        count, marked = operands.index(pickletools.markobject), stacks.pop()
    return [stacks[-1].pop() for _ in range(count)][::-1] + marked

"""From a program to something that runs: compiled kernels with their pointers, and NumPy calls between them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import threads
from microtorch.arrays.array_mode import array_mode
from microtorch.compiler.codegen import native, planning, products
from microtorch.compiler.codegen.emit import ONLY_PIECE, Kernel, constant, emit
from microtorch.compiler.codegen.fusion import Group, fused
from microtorch.compiler.codegen.recomputing import recomputed
from microtorch.compiler.codegen.team import LEADING, team
from microtorch.compiler.program.recorder import flat_memory
from microtorch.compiler.program.steps import Buffer, Refusal, Step, View

Stage = tuple[Callable[[Any], Any], Any]  # a function, and where it notes that it is done


class Executable:
    """Each of `stages` is to be called as `function(arrays)`. True means that a check failed."""

    def __init__(self, steps: list[Step], kept: Sequence[Buffer]) -> None:
        """What is left in the `kept` buffers stays there until the path ends."""
        groups, results = recomputed(fused(steps), kept), set(kept)
        last_read = {view.buffer: at for at, group in enumerate(groups) for step in group.steps for view in step.reads}
        calls: list[Kernel | Step] = []
        for at, group in enumerate(groups):
            written = {step.out.buffer for step in group.steps if step.out is not None}
            calls.append(_call_for(group, {one for one in written if one in results or last_read.get(one, 0) > at}))
        checking = [at for at, group in enumerate(groups) if any(step.out is None for step in group.steps)]
        early = [step for group in groups[: max(checking, default=-1) + 1] for step in group.steps]
        if any(step.out is not None and step.out.buffer.kind == "input" for step in early):
            raise Refusal("it checks values that it has written, and could not take that write back")
        self.has_checks, self.kept = bool(checking), kept
        self.calls = calls  # this keeps every buffer alive
        self.inputs = {buffer.position for call in calls for buffer, _ in _pointers(call)}
        self.sources = [
            one for call in calls if isinstance(call, Kernel) for one in (call.source, *call.callees.values())
        ]
        self.stages: list[Stage] = []

    def link(self, scratch: list[np.ndarray], on_wait: Callable[[], None]) -> None:
        """Place the buffers, using and adding to the free blocks in `scratch`. `on_wait` is called now and then."""
        planning.place([*(dict(_pointers(call)).keys() for call in self.calls), self.kept], set(self.kept), scratch)
        for are_kernels, run in itertools.groupby(self.calls, lambda call: isinstance(call, Kernel)):
            calls: list[Any] = list(run)
            self.stages += [self._native_stage(calls, on_wait)] if are_kernels else map(_numpy_stage, calls)

    def rewind(self) -> None:
        for _, done in self.stages:
            done[0] = 0

    def run(self, arrays: list[np.ndarray]) -> bool:
        """Run the stages not yet done. False means that a check failed, and that no input has been written."""
        return not any(stage(arrays) for stage, done in self.stages if not done[0])

    def _native_stage(self, kernels: list[Kernel], on_wait: Callable[[], None]) -> Stage:
        """One call from Python, to a driver that works through a table of the kernels and their pointers."""
        shared = [kernel for kernel in kernels if kernel.pieces > 1]
        slots = sum(buffer.memory is None for kernel in kernels for buffer, _ in kernel.pointers)
        length = sum(2 + len(kernel.pointers) for kernel in kernels) + 5 * len(shared) + 1
        words = np.zeros(3 + 3 * slots + length, np.int64)
        table, into_inputs = words[3 + 3 * slots :], list[Any]()
        at, jobs = 0, length - sum(3 + len(kernel.pointers) for kernel in shared)  # the jobs come after the last call
        for kernel in kernels:
            on_wait()
            for place, callee in kernel.callees.items():
                kernel.pointers[-1][0].memory[place] = native.load(callee)  # type: ignore[index]
            address, count = native.load(kernel.source), len(kernel.pointers)
            if kernel.pieces > 1:
                table[at : at + 4] = native.load(LEADING), 2, team().address, table[jobs:].ctypes.data
                table[jobs : jobs + 3] = address, kernel.pieces, count
                at, first, jobs = at + 4, jobs + 3, jobs + 3 + count
            else:
                table[at : at + 2] = address, count
                at, first = at + 2 + count, at + 2
            for place, (buffer, offset) in enumerate(kernel.pointers, first):
                if buffer.memory is None:
                    into_inputs += place, buffer.position, offset * buffer.dtype.itemsize
                else:
                    table[place] = buffer.memory.ctypes.data + offset * buffer.dtype.itemsize
        words[2 : 3 + 3 * slots] = slots, *into_inputs
        driver = native.driver(words)
        return functools.partial(team().run, driver) if shared else driver, words.data

    def source(self) -> str:
        """Each kernel's source, and then the calls in order."""
        kernels: dict[str, str] = {}
        names: dict[Buffer, str] = {}

        def named(buffer: Buffer, offset: int) -> str:
            kind = "kept" if buffer.kind == "input" else buffer.kind  # a real input has its name
            name = names.setdefault(buffer, buffer.name or f"{kind}{len(names)}")
            return f"{name} + {offset}" if offset else name

        lines = []
        for call in self.calls:
            name = "numpy"
            if isinstance(call, Kernel):
                kind = "product" if "call_address" in call.source else "loop"
                name = kernels.setdefault(call.source, f"{kind}{len(kernels)}")
            lines.append(f"# {name}({', '.join(named(*pointer) for pointer in _pointers(call))})\n")
        definitions = [source.replace("def loop(", f"def {name}(") for source, name in kernels.items()]
        return "\n\n".join([*definitions, "# Called in this order:\n" + "".join(lines)])


def _numpy_stage(step: Step) -> Stage:
    fixed: list[Any] = [view if view.buffer.memory is None else view.within(view.buffer.memory) for view in step.views]

    done = [0]

    def stage(arrays: list[np.ndarray]) -> None:
        out, *operands = [_in_inputs(one, arrays) if type(one) is View else one for one in fixed]
        out[...], done[0] = array_mode().run(step.function, *operands), 1

    return stage, done


def _in_inputs(view: View, arrays: Any) -> Any:
    array = arrays[view.buffer.position]
    return view.within(array.reshape(-1) if array.flags.c_contiguous else flat_memory(array))


def _pointers(call: Kernel | Step) -> list[tuple[Buffer, int]]:
    return call.pointers if isinstance(call, Kernel) else [(view.buffer, view.offset) for view in call.views]


def _call_for(group: Group, needed_later: Collection[Buffer]) -> Kernel | Step:
    if group.shape is not None:
        return emit(group, needed_later)
    step = group.steps[0]
    if step.op == "call":
        return step
    routine = step.function or products.product(*step.views)
    size = routine.scratch * (threads.CORES if routine.pieces > 1 else 1)
    scratch = Buffer(step.views[0].dtype, size, name="scratch")
    callees = {at: one for at, one in enumerate(routine.table) if isinstance(one, str)}
    table = constant([0 if at in callees else one for at, one in enumerate(routine.table)], "table")
    return Kernel(routine.source, [ONLY_PIECE, *_pointers(step), (scratch, 0), table], routine.pieces, callees)

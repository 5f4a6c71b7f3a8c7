"""From a program to something that runs: compiled kernels with their pointers, and NumPy calls between them."""

from __future__ import annotations

import ctypes
import itertools
import operator
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from microtorch.arrays.array_mode import array_mode
from microtorch.compiler.codegen import blas, native, planning
from microtorch.compiler.codegen.emit import Kernel, emit
from microtorch.compiler.codegen.fusion import Group, fused
from microtorch.compiler.program.recorder import flat_memory
from microtorch.compiler.program.steps import Buffer, CompileWarning, Refusal, Step, View

_AS_IT_IS, _TRANSPOSED = 111, 112  # CBLAS's codes
Stage = tuple[Callable[[Any, Any], Any], Any]
_Driver = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.py_object)


class Executable:
    """Each of `stages` is to be called as `function(argument, arrays)`. True means that a check failed."""

    def __init__(self, steps: list[Step], kept: Sequence[Buffer]) -> None:
        """What is left in the `kept` buffers stays there until the path ends."""
        groups, results = fused(steps), set(kept)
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
        self.stages: list[Stage] = []

    def link(self, scratch: list[np.ndarray], on_wait: Callable[[], None]) -> None:
        """Place the buffers, using and adding to the free blocks in `scratch`. `on_wait` is called now and then."""
        planning.place([*(dict(_pointers(call)).keys() for call in self.calls), self.kept], set(self.kept), scratch)
        for are_kernels, run in itertools.groupby(self.calls, lambda call: isinstance(call, Kernel)):
            neighbours: list[Any] = list(run)
            self.stages += [self._native_stage(neighbours, on_wait)] if are_kernels else map(_numpy_stage, neighbours)

    def run(self, arrays: list[np.ndarray]) -> bool:
        """Run on these inputs. False means that a check failed, and that none of them has been written."""
        for stage, argument in self.stages:  # noqa: SIM110  (a generator would cost more than a small program)
            if stage(argument, arrays):
                return False
        return True

    def _native_stage(self, kernels: list[Kernel], on_wait: Callable[[], None]) -> Stage:
        """One call from Python, to a driver that works through a table of the kernels and their pointers."""
        table: list[int] = []
        into_inputs: list[Any] = []
        for kernel in kernels:
            on_wait()
            table += [native.load(kernel.source), len(kernel.pointers)]
            for buffer, offset in kernel.pointers:
                if buffer.memory is None:
                    into_inputs += len(table), buffer.position, offset * buffer.dtype.itemsize
                table.append(0 if buffer.memory is None else buffer.memory.ctypes.data + offset * buffer.dtype.itemsize)
        words = np.array([len(into_inputs) // 3, *into_inputs, *table, 0], np.int64)
        return _Driver(native.load(native.DRIVER)), words.ctypes.data_as(ctypes.c_void_p)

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
    function: Any = step.function or np.matmul
    fixed: list[Any] = [view if view.buffer.memory is None else view.within(view.buffer.memory) for view in step.views]

    def stage(_: None, arrays: list[np.ndarray]) -> None:
        out, *operands = [_in_inputs(one, arrays) if type(one) is View else one for one in fixed]
        out[...] = array_mode().run(function, *operands)

    return stage, None


def _in_inputs(view: View, arrays: Any) -> Any:
    array = arrays[view.buffer.position]
    return view.within(array.reshape(-1) if array.flags.c_contiguous else flat_memory(array))


def _pointers(call: Kernel | Step) -> list[tuple[Buffer, int]]:
    return call.pointers if isinstance(call, Kernel) else [(view.buffer, view.offset) for view in call.views]


def _call_for(group: Group, needed_later: Collection[Buffer]) -> Kernel | Step:
    if group.shape is not None:
        return emit(group, needed_later)
    step = group.steps[0]
    found = blas.gemm(step.dtype) if step.op == "matmul" else None
    if found is None and step.op == "matmul":
        warnings.warn(
            "compiled matrix products go through NumPy, which is slower: its BLAS was not found", CompileWarning, 1
        )
    return step if found is None else _product_kernel(*found, *step.views)


def _product_kernel(address: int, size_type: str, c: View, a: View, b: View) -> Kernel:
    """`c = a @ b`, by the BLAS function at `address`. `native.PRODUCT` reads the plan that is made here."""
    (a_order, a_lead), (b_order, b_lead), (_, c_lead) = map(_layout, (a, b, c))
    sizes, stack = (*c.shape[-2:], a.shape[-1]), list(np.ndindex(c.shape[:-2]))
    plan = [address, a_order, b_order, *sizes, a_lead, b_lead, c_lead, len(stack)]
    strides = [view.stretched(c.shape).strides for view in (a, b, c)]
    for position in stack:
        plan += [sum(map(operator.mul, position, steps)) * c.dtype.itemsize for steps in strides]
    words, name = np.array(plan, np.int64), repr("x".join(map(str, sizes)))
    pointers = [(Buffer(words.dtype, len(words), "constant", name, words), 0)]
    pointers += [(view.buffer, view.offset) for view in (a, b, c)]
    return Kernel(native.PRODUCT.format(dtype=c.dtype.name, size=size_type), pointers)


def _layout(matrix: View) -> tuple[int, int]:
    """Whether BLAS must take `matrix` as transposed, and the distance between its rows, or else its columns."""
    columns, (down, across) = matrix.shape[-1], matrix.strides[-2:]
    return (_TRANSPOSED, across) if across > 1 else (_AS_IT_IS, max(down, columns))

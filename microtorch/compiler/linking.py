"""From a program to something that runs: compiled kernels with their pointers, and NumPy calls between them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from microtorch.arrays.array_mode import array_mode
from microtorch.compiler import native, planning
from microtorch.compiler.emit import Kernel, emit
from microtorch.compiler.fusion import Group, fused
from microtorch.compiler.program import Buffer, Step, View

_AS_IT_IS, _TRANSPOSED = 111, 112  # CBLAS's codes
Stage = tuple[Callable[[Any], Any], Any]


class Executable:
    """`stages` are to be called in order, as `function(argument)`. One that returns True has failed a check."""

    def __init__(self, steps: list[Step], results: Collection[Buffer]) -> None:
        groups = fused(steps)
        last_read = {view.buffer: at for at, group in enumerate(groups) for step in group.steps for view in step.reads}
        calls: list[Kernel | Step] = []
        for at, group in enumerate(groups):
            written = {step.out.buffer for step in group.steps if step.out is not None}
            calls.append(_call_for(group, {one for one in written if one in results or last_read.get(one, 0) > at}))
        planning.place([dict(_pointers(call)).keys() for call in calls], results)

        checking = [at for at, group in enumerate(groups) if any(step.out is None for step in group.steps)]
        early = [step for group in groups[: max(checking, default=-1) + 1] for step in group.steps]
        self.has_checks = bool(checking)
        self.written_before_a_check = {step.out.buffer for step in early if step.out is not None}
        self.calls = calls  # this keeps every buffer alive
        self._kept: list[Any] = []  # whatever else is known only by its address
        self.stages: list[Stage] = []
        for are_kernels, run in itertools.groupby(calls, lambda call: isinstance(call, Kernel)):
            neighbours: list[Any] = list(run)
            self.stages += [self._native_stage(neighbours)] if are_kernels else map(_numpy_stage, neighbours)

    def _native_stage(self, kernels: list[Kernel]) -> Stage:
        """One call from Python, to a driver that works through a table of the kernels and their pointers."""
        table: list[int] = []
        for kernel in kernels:
            self._kept.append(loaded := native.load(kernel.source))
            table += [loaded.address, len(kernel.pointers), *(_address(*pointer) for pointer in kernel.pointers)]
        self._kept.append(words := np.array([*table, 0], np.int64))
        driver = native.load(native.DRIVER)
        return driver.get_overload(driver.signatures[0]), words.ctypes.data

    def source(self) -> str:
        """Each kernel's source, and then the calls in order."""
        kernels: dict[str, str] = {}
        names: dict[Buffer, str] = {}

        def named(buffer: Buffer, offset: int) -> str:
            name = names.setdefault(buffer, buffer.name or f"{buffer.kind}{len(names)}")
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
    return functools.partial(_with_numpy, step.function or np.matmul), [view.array() for view in step.views]


def _with_numpy(function: Callable[..., Any], arrays: list[np.ndarray]) -> None:
    arrays[0][...] = array_mode().run(function, *arrays[1:])


def _address(buffer: Buffer, offset: int) -> int:
    assert buffer.memory is not None
    return buffer.memory.ctypes.data + offset * buffer.dtype.itemsize


def _pointers(call: Kernel | Step) -> list[tuple[Buffer, int]]:
    return call.pointers if isinstance(call, Kernel) else [(view.buffer, view.offset) for view in call.views]


def _call_for(group: Group, needed_later: Collection[Buffer]) -> Kernel | Step:
    if group.shape is not None:
        return emit(group, needed_later)
    step = group.steps[0]
    address = native.blas_address(step.dtype) if step.op == "matmul" else None
    return step if address is None else _product_kernel(address, *step.views)


def _product_kernel(address: int, c: View, a: View, b: View) -> Kernel:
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
    return Kernel(native.PRODUCT.format(dtype=c.dtype.name), pointers)


def _layout(matrix: View) -> tuple[int, int]:
    """Whether BLAS must take `matrix` as transposed, and the distance between its rows, or else its columns."""
    columns, (down, across) = matrix.shape[-1], matrix.strides[-2:]
    return (_TRANSPOSED, across) if across > 1 else (_AS_IT_IS, max(down, columns))

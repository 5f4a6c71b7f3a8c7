"""From a program to something that runs: compiled kernels with their pointers, and NumPy calls between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from microtorch.arrays.quiet import quiet
from microtorch.compiler import native, planning
from microtorch.compiler.emit import Kernel, emit
from microtorch.compiler.fusion import Group, fused
from microtorch.compiler.program import Buffer, Step, View

_AS_IT_IS, _TRANSPOSED = 111, 112  # CBLAS's codes


class Executable:
    """`stages` are to be called in order, as `function(argument)`. One that returns True has failed a check."""

    def __init__(self, steps: list[Step], results: Collection[Buffer]) -> None:
        groups = fused(steps)
        last_read = {view.buffer: at for at, group in enumerate(groups) for step in group.steps for view in step.reads}
        calls: list[Kernel | Step] = []
        for at, group in enumerate(groups):
            written = {step.out.buffer for step in group.steps if step.out is not None}
            calls.append(_call_for(group, {one for one in written if one in results or last_read.get(one, 0) > at}))
        planning.place([_buffers(call) for call in calls], results)

        last_check = max(
            (at for at, group in enumerate(groups) for step in group.steps if step.out is None), default=-1
        )
        early = [step.out.buffer for group in groups[: last_check + 1] for step in group.steps if step.out is not None]
        self.written_before_a_check = [buffer for buffer in dict.fromkeys(early) if buffer.kind == "input"]
        self.has_checks = last_check >= 0
        self.calls = calls  # this keeps every buffer alive
        self.stages: list[tuple[Callable[[Any], Any], Any]] = []
        self._kept: list[Any] = []
        table: list[int] = []
        for call in [*calls, None]:
            if isinstance(call, Kernel):
                self._kept.append(kernel := native.load(call.source))
                table += [kernel.address, len(call.pointers), *(_address(*pointer) for pointer in call.pointers)]
                continue
            if table:
                self._kept.append(words := np.array([*table, 0], np.int64))
                driver = native.load(native.DRIVER)
                self.stages.append((driver.get_overload(driver.signatures[0]), words.ctypes.data))
                table = []
            if call is not None and call.out is not None:
                arrays = [view.array() for view in (call.out, *call.reads)]
                self.stages.append((functools.partial(_with_numpy, call.function or np.matmul), arrays))

    def source(self) -> str:
        """Each kernel's source, and then the calls in order."""
        kernels: dict[str, str] = {}
        names: dict[Buffer, str] = {}

        def named(buffer: Buffer, offset: int) -> str:
            name = names.setdefault(buffer, buffer.name or f"{buffer.kind}{len(names)}")
            return f"{name} + {offset}" if offset else name

        lines = []
        for call in self.calls:
            if isinstance(call, Step):
                name, pointers = "numpy", [view[:2] for view in (call.out, *call.reads) if view is not None]
            else:
                kind = "product" if "call_address" in call.source else "loop"
                name, pointers = kernels.setdefault(call.source, f"{kind}{len(kernels)}"), call.pointers
            lines.append(f"# {name}({', '.join(named(*pointer) for pointer in pointers)})\n")
        definitions = [source.replace("def loop(", f"def {name}(") for source, name in kernels.items()]
        return "\n\n".join([*definitions, "# Called in this order:\n" + "".join(lines)])


def _with_numpy(function: Callable[..., Any], arrays: list[np.ndarray]) -> None:
    arrays[0][...] = quiet().run(function, *arrays[1:])


def _address(buffer: Buffer, offset: int) -> int:
    assert buffer.memory is not None
    return buffer.memory.ctypes.data + offset * buffer.dtype.itemsize


def _buffers(call: Kernel | Step) -> list[Buffer]:
    places = (
        call.pointers if isinstance(call, Kernel) else [view for view in (call.out, *call.reads) if view is not None]
    )
    return list(dict.fromkeys(place[0] for place in places))


def _call_for(group: Group, needed_later: Collection[Buffer]) -> Kernel | Step:
    step = group.steps[0]
    if group.shape is not None:
        return emit(group, needed_later)
    if step.op != "matmul" or step.out is None or (address := native.blas_address(step.out.buffer.dtype)) is None:
        return step
    (a, b), c = step.reads, step.out
    layouts = [_layout(view) for view in (a, b, c)]
    stack = np.indices(c.shape[:-2]).reshape(len(c.shape) - 2, -1).T if len(c.shape) > 2 else np.zeros((1, 0), int)
    offsets = (
        np.stack([stack @ np.array(view.stretched(c.shape).strides[:-2], int) for view in (a, b, c)], 1)
        * c.buffer.dtype.itemsize
    )
    sizes = (*c.shape[-2:], a.shape[-1])
    plan = np.array(
        [address, layouts[0][0], layouts[1][0], *sizes, *(lead for _, lead in layouts), len(stack), *offsets.ravel()],
        np.int64,
    )
    pointers = [
        (Buffer(plan.dtype, len(plan), "constant", f"'{'x'.join(map(str, sizes))}'", plan), 0),
        *(view[:2] for view in (a, b, c)),
    ]
    return Kernel(native.PRODUCT.format(dtype=c.buffer.dtype.name), pointers)


def _layout(matrix: View) -> tuple[int, int]:
    """Whether BLAS must take `matrix` as transposed, and the distance between its rows, or else its columns."""
    columns, (down, across) = matrix.shape[-1], matrix.strides[-2:]
    return (_TRANSPOSED, across) if across > 1 else (_AS_IT_IS, max(down, columns))

"""How the arrays of the tensors that a function reaches get into a replay, and what must hold of them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from microtorch.arrays import memory
from microtorch.compiler import planning
from microtorch.compiler.dry_run import DryRun
from microtorch.compiler.guards import Found
from microtorch.compiler.program import Buffer, Refusal, Step
from microtorch.compiler.proxies import Tracer
from microtorch.compiler.recorder import flat_memory
from microtorch.engine import versions
from microtorch.engine.graph import tick
from microtorch.nn import Parameter


class Inputs:
    """An array that has stayed the same is `pinned`: used where it lies. Any other is `copied` in, and back.

    Making one adds its conditions to the trace's guards. `varying` labels the tensors whose arrays have changed.
    """

    def __init__(self, trace: DryRun, steps: list[Step], varying: Collection[str]) -> None:
        self.trace, self.guards = trace, trace.guards
        self.pinned: dict[Buffer, np.ndarray] = {}
        self.copied: dict[str, Tracer] = {}  # by the variable that holds this call's array
        self._last_use = {view.buffer: at for at, step in enumerate(steps) for view in step.views}
        writes = [(at, step.out.buffer) for at, step in enumerate(steps) if step.out is not None]
        self._written = {buffer for _, buffer in writes if buffer.kind == "input"}
        self._first_write = next((at for at, buffer in writes if buffer in self._written), len(steps))
        self._guard_arrays(varying)
        self._guard_sharing()
        self._guard_identities()

    def _guard_arrays(self, varying: Collection[str]) -> None:
        guards = self.guards
        variables: dict[int, str] = {}  # by the identity of the real array
        for found in guards.tensors.values():
            key = id(found.tensor._array)
            if key in variables:
                guards.require(f"{found.variable}._array is {variables[key]}", found.label)
            elif key in self.trace.inputs:
                varies = found.label in varying and not isinstance(found.tensor, Parameter)
                variables[key] = (self._copy if varies else self._pin)(found, *self.trace.inputs[key])
        for key, (_, traced) in self.trace.inputs.items():
            if traced.buffer in self._last_use and key not in variables:
                raise Refusal("it reads a tensor that was reached in a way that cannot be followed")

    def _pin(self, found: Found, real: np.ndarray, traced: Tracer) -> str:
        name = self.guards.constant(real)
        self.guards.require(f"{found.variable}._array is {name}", found.label)
        if traced.buffer in self._last_use:
            self.pinned[traced.buffer] = real
        return name

    def _copy(self, found: Found, real: np.ndarray, traced: Tracer) -> str:
        name, constant = self.guards.variable(f"{found.variable}._array"), self.guards.constant
        conditions = [f"type({name}) is {constant(np.ndarray)}"]
        conditions += [f"{name}.{fact} == {constant(getattr(real, fact))}" for fact in ("shape", "strides", "dtype")]
        if traced.buffer in self._written:
            conditions.append(f"{name}.flags.writeable")
        self.guards.require(" and ".join(conditions), f"the shape or dtype of {found.label}")
        if traced.buffer in self._last_use:
            self.copied[name] = traced
        return name

    def _guard_sharing(self) -> None:
        """Each input is taken to be memory of its own. That matters for those in use after something was written."""
        late = {buffer for buffer, at in self._last_use.items() if at >= self._first_write}
        changed = [real for buffer, real in self.pinned.items() if buffer in self._written]
        used = [real for buffer, real in self.pinned.items() if buffer in late]
        if _overlap(changed, [*used, *self.guards.arrays]):
            raise Refusal("two of its tensors or arrays share memory that it writes")
        used_names = [name for name, traced in self.copied.items() if traced.buffer in late]
        changed_names = [name for name in used_names if self.copied[name].buffer in self._written]
        if self._written:
            used_names += filter(None, map(self.guards.variable_of, self.guards.arrays))
        if used_names:
            constant = self.guards.constant
            all_changed = f"[{', '.join(changed_names)}] + {constant(changed)}"
            all_used = f"[{', '.join(used_names)}] + {constant(used)}"
            self.guards.require(f"not {constant(_overlap)}({all_changed}, {all_used})", "which tensors share memory")

    def _guard_identities(self) -> None:
        """Two tensors must stay two, wherever gradients could tell. Each Parameter is known to be itself."""
        names = [
            found.variable
            for key, found in self.guards.tensors.items()
            if not isinstance(found.tensor, Parameter) and (found.tensor.requires_grad or key in self.trace.grads_set)
        ]
        self.guards.require_distinct(names, "which tensors are the same")

    def place(self) -> None:
        """Give each input's buffer its memory."""
        for buffer, real in self.pinned.items():
            buffer.memory = flat_memory(real)
        for traced in (*self.copied.values(), *self.trace.rates, *(words for _, words in self.trace.draws)):
            traced.buffer.memory = planning.aligned(traced.buffer.size * traced.itemsize).view(traced.dtype)

    def lines_before(self) -> list[str]:
        """Python that fills in this call's arrays and learning rates."""
        constant = self.guards.constant
        lines = [f"{constant(traced.place.array())}[...] = {name}" for name, traced in self.copied.items()]
        for rate, (_, name) in zip(self.trace.rates, self.guards.rates):
            lines.append(f"{constant(rate.place.array().reshape(1).data)}[0] = {name}")
        return lines

    def lines_after(self) -> list[str]:
        """Python that copies back what was written, and tells autograd of each write."""
        constant, lines = self.guards.constant, []
        for name, traced in self.copied.items():
            if traced.buffer in self._written:
                lines += [f"{name}[...] = {constant(traced.place.array())}", f"{constant(versions.stamp)}({name})"]
        written = [real for buffer, real in self.pinned.items() if buffer in self._written]
        if written:
            times = [f"{constant(versions.version_of(real))}.time" for real in written]
            lines.append(" = ".join([*times, f"{constant(versions)}.last_write", f"{constant(tick)}()"]))
        return lines


def _overlap(changed: list[np.ndarray], used: list[np.ndarray]) -> bool:
    """Whether an array in `changed` shares memory with another in `used`, which lists the changed ones too."""
    owners = [memory.owner(array) for array in used]
    if all(owner.base is None for owner in owners) and len(set(map(id, owners))) == len(owners):
        return False
    return any(sum(np.may_share_memory(one, other) for other in used) > 1 for one in changed)

"""One traced variant of a function, as generated Python: check the guards, run the kernels, hand back the results."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from microtorch.arrays import dtypes, memory
from microtorch.compiler import planning
from microtorch.compiler.dry_run import DryRun
from microtorch.compiler.guards import Found, Miss
from microtorch.compiler.program import Buffer, Refusal, View
from microtorch.compiler.proxies import Number, Traced
from microtorch.compiler.recorder import flat_memory
from microtorch.compiler.simplify import simplified
from microtorch.engine import versions
from microtorch.engine.grad_mode import is_recording
from microtorch.engine.graph import Node, Op, tick
from microtorch.engine.op import watchers
from microtorch.engine.tensor_base import wrap
from microtorch.nn import Parameter
from microtorch.tensors import Tensor

STOPPED = Miss("a branch, a shape or a range check depends on tensor values that keep changing")
READY = Miss("its guards hold, and it waits to be compiled")
_CHANGED_SHAPE = Miss("what it reads keeps changing")
_PLAIN_RESULTS = (type(None), bool, int, float, str, dtypes.dtype)


class Variant:
    """`run(args, kwargs)` gives the function's result, or a Miss. Until `build()`, it gives READY at best."""

    def __init__(self, trace: DryRun, varying: Collection[str]) -> None:
        self.trace, self.guards = trace, trace.guards
        self.hits = self.stops = 0
        self.source: Callable[[], str] | None = None
        self._exported: dict[int, str] = {}
        self._outputs: dict[Buffer, str] = {}
        self._views: dict[str, View] = {}
        self._ending: list[str] = []
        self._guard_gradients()
        self._ending += [
            f"{self._found(tensor).variable}._grad = {self._export(grad)}" for tensor, grad in trace.grads_set.values()
        ]
        self._ending.append(f"return {self._export(trace.result)}")
        self.steps = simplified(trace.recorder.steps, self._outputs)
        self._guard_inputs(varying)
        self.run = self._function([f"return {self.guards.constant(READY)}"])

    def _found(self, tensor: Any) -> Found:
        if id(tensor) not in self.guards.tensors:
            raise Refusal("it uses a tensor that was reached in a way that cannot be followed")
        return self.guards.tensors[id(tensor)]

    def _guard_gradients(self) -> None:
        for tensor, grad in self.trace.grads_read.values():
            found = self._found(tensor)
            self.guards.walk(grad, f"{found.variable}._grad", f"{found.label}.grad")

    def _guard_inputs(self, varying: Collection[str]) -> None:
        """A tensor that has stayed the same array is used where it lies. Any other is copied in, and back."""
        guards, first_write, last_use = self.guards, {}, {}
        for at, step in enumerate(self.steps):
            last_use |= {view.buffer: at for view in (step.out, *step.reads) if view is not None}
            if step.out is not None:
                first_write.setdefault(step.out.buffer, at)
        self.pinned: dict[Buffer, np.ndarray] = {}
        self.copied: dict[str, Traced] = {}
        variables: dict[int, str] = {}
        for found in guards.tensors.values():
            real, source = found.tensor._array, f"{found.variable}._array"
            if id(real) not in self.trace.inputs:
                continue
            traced = self.trace.inputs[id(real)][1]
            if id(real) in variables:
                guards.require(f"{source} is {variables[id(real)]}", found.label)
            elif found.label in varying and not isinstance(found.tensor, Parameter):
                variables[id(real)] = name = guards.variable(source)
                shape, strides, dtype, kind = map(guards.constant, (real.shape, real.strides, real.dtype, np.ndarray))
                writable = f" and {name}.flags.writeable" if traced.buffer in first_write else ""
                same = f"type({name}) is {kind} and {name}.shape == {shape} and {name}.strides == {strides} and {name}.dtype == {dtype}"
                guards.require(same + writable, f"the shape or dtype of {found.label}")
                if traced.buffer in last_use:
                    self.copied[name] = traced
            else:
                variables[id(real)] = guards.constant(real)
                guards.require(f"{source} is {variables[id(real)]}", found.label)
                if traced.buffer in last_use:
                    self.pinned[traced.buffer] = real
        if any(traced.buffer in last_use and key not in variables for key, (_, traced) in self.trace.inputs.items()):
            self._found(None)
        self.written = {buffer for buffer in first_write if buffer.kind == "input"}

        # Each input is taken to be memory of its own. That matters for those in use after something was written.
        start = min((first_write[buffer] for buffer in self.written), default=len(self.steps))
        late = [real for buffer, real in self.pinned.items() if last_use[buffer] >= start]
        changed = [real for buffer, real in self.pinned.items() if buffer in self.written]
        if _overlap(changed, late):
            raise Refusal("two of its tensors share memory that it writes")
        late_names = [name for name, traced in self.copied.items() if last_use[traced.buffer] >= start]
        if late_names:
            changed_names = [name for name in late_names if self.copied[name].buffer in self.written]
            lists = (
                f"[{', '.join(names)}] + {guards.constant(arrays)}"
                for names, arrays in ((changed_names, changed), (late_names, late))
            )
            guards.require(f"not {guards.constant(_overlap)}({', '.join(lists)})", "which tensors share memory")
        owners = [
            self._found(tensor).variable
            for tensor, _ in self.trace.grads_set.values()
            if not isinstance(tensor, Parameter)
        ]
        if len(owners) > 1:
            guards.require(f"len({{{', '.join(owners)}}}) == {len(owners)}", "which tensors are the same")
        guards.require(f"{guards.constant(is_recording)}() is {is_recording()}", "the gradient mode")
        guards.require(f"not {guards.constant(watchers)}", "detect_anomaly")
        guards.require(
            f"{guards.constant(dtypes)}._default_float is {guards.constant(dtypes.get_default_dtype())}",
            "the default dtype",
        )

    def _export(self, value: Any) -> str:
        """An expression that makes this call's `value`."""
        constant, kind = self.guards.constant, type(value)
        if kind is Number:
            return f"{self._view(value.array)}.item()"
        if isinstance(value, Tensor):
            return self._export_tensor(value) if id(value) in self.trace.made else self._found(value).variable
        if (known := self.guards.variable_of(value)) is not None:
            return known
        if kind in _PLAIN_RESULTS or isinstance(value, np.generic):
            return constant(value)
        if (
            isinstance(value, dict)
            and kind.__module__ in ("builtins", "collections")
            and not hasattr(value, "default_factory")
        ):
            return f"{constant(kind)}([{''.join(f'({self._export(key)}, {self._export(item)}), ' for key, item in value.items())}])"
        if isinstance(value, (tuple, list)) and not getattr(value, "__dict__", None):
            items = f"[{', '.join(map(self._export, value))}]"
            return items if kind is list else f"{constant(getattr(kind, '_make', kind))}({items})"
        raise Refusal(f"it returns a {kind.__name__}")

    def _export_tensor(self, tensor: Tensor) -> str:
        if id(tensor) in self._exported:
            return self._exported[id(tensor)]
        traced, node, constant = tensor._array, tensor._node, self.guards.constant
        if traced.buffer.kind == "input" or traced.buffer in self.trace.recorder.borrowed:
            raise Refusal("it returns a view of a tensor or array from outside")
        if (
            type(tensor) is not Tensor
            or vars(tensor)
            or tensor._grad is not None
            or (node is not None and not _is_spent(node))
        ):
            raise Refusal(
                "its result still has a graph, for a backward pass outside it: compile the whole training step instead"
            )
        name = self._exported[id(tensor)] = f"t{len(self._exported)}"
        if traced.buffer.kind == "constant":
            traced.buffer.memory = self.trace.recorder.values[traced.buffer]
        if traced.buffer not in self._outputs or not self._outputs[traced.buffer]:
            self._outputs[traced.buffer] = f"{name}_memory"
            whole = self._view(Traced(traced.recorder, traced.buffer, traced.recorder.values[traced.buffer]))
            self._ending.append(f"{name}_memory = {whole}.copy()")  # the next call must not overwrite it
        place = (
            (traced.shape, traced.dtype),
            (traced.place.offset * traced.itemsize if traced.size else 0, traced.strides),
        )
        array = f"{constant(np.ndarray)}({', '.join(map(constant, place[0]))}, {self._outputs[traced.buffer]}, {', '.join(map(constant, place[1]))})"
        if node is None:
            self._ending.append(f"{name} = {constant(wrap)}({array})")
        else:
            self._ending.append(f"{name} = {constant(_with_spent_graph)}({array}, {constant(node.op)})")
        return name

    def _view(self, traced: Traced) -> str:
        """A name for the array in which the kernels leave `traced`."""
        self._outputs.setdefault(traced.buffer, "")
        name = self.guards.constant(None)
        self._views[name] = traced.place
        return name

    def build(self) -> None:
        """Compile the kernels, and let `run` call them."""
        from microtorch.compiler.linking import Executable  # imports Numba

        trace, constant = self.trace, self.guards.constant
        for buffer, real in self.pinned.items():
            buffer.memory = flat_memory(real)
        for traced in (*self.copied.values(), *trace.rates, *(words for _, words in trace.draws)):
            traced.buffer.memory = planning.aligned(traced.buffer.size * traced.itemsize).view(traced.dtype)
        program = Executable(self.steps, self._outputs)
        self.guards.scope |= {name: view.array() for name, view in self._views.items()}

        copies = {name: constant(traced.place.array()) for name, traced in self.copied.items()}
        lines = [f"{copy}[...] = {name}" for name, copy in copies.items()]
        lines += [
            f"{constant(rate.buffer.memory.data)}[0] = {name}"
            for rate, (_, name) in zip(trace.rates, self.guards.rates)
        ]  # type: ignore[union-attr]
        undo = []
        if program.has_checks:
            states = [
                f"{constant(generator)}._twister.state" for generator in {generator for generator, _ in trace.draws}
            ]
            blocks = [constant(buffer.memory) for buffer in program.written_before_a_check if buffer in self.pinned]
            lines += [
                f"saved{at} = {source}" for at, source in enumerate([*states, *(f"{block}.copy()" for block in blocks)])
            ]
            undo = [
                f"{target} = saved{at}; " for at, target in enumerate([*states, *(f"{block}[...]" for block in blocks)])
            ]
        lines += [
            f"{constant(words.buffer.memory)}[...] = {constant(generator)}.words({words.size})"
            for generator, words in trace.draws
        ]
        lines += [
            f"if {constant(stage)}({constant(argument)}): {''.join(undo)}return {constant(STOPPED)}"
            for stage, argument in program.stages
        ]
        for name, traced in self.copied.items():
            if traced.buffer in self.written:
                lines += [f"{name}[...] = {copies[name]}", f"{constant(versions.stamp)}({name})"]
        if stamps := [
            f"{constant(versions.version_of(real))}.time = "
            for buffer, real in self.pinned.items()
            if buffer in self.written
        ]:
            lines.append(f"{''.join(stamps)}{constant(versions)}.last_write = {constant(tick)}()")
        self.run, self.source = self._function([*lines, *self._ending]), program.source
        self.guards.scope["kept_alive"] = program
        del self.trace, self.guards, self.copied, self.steps  # they hold a copy of every array of the traced run

    def _function(self, body: list[str]) -> Callable[[Any, Any], Any]:
        missing = self.guards.constant(_CHANGED_SHAPE)
        checks = "".join(f"        {line}\n" for line in self.guards.lines)
        text = f"def run(args, kwargs):\n    try:\n{checks}    except (AttributeError, LookupError, TypeError, ValueError):\n"
        text += f"        return {missing}\n" + "".join(f"    {line}\n" for line in body)
        exec(compile(text, "<microtorch.compile>", "exec"), self.guards.scope)
        return self.guards.scope.pop("run")


def _is_spent(node: Node) -> bool:
    """Whether a backward pass from `node` would come to a part that an earlier one has freed."""
    unexplored, seen = [node], {node}
    while unexplored:
        if (edges := unexplored.pop().edges) is None:
            return True
        unexplored += {edge[0] for edge in edges} - seen
        seen.update(edge[0] for edge in edges)
    return False


def _with_spent_graph(array: np.ndarray, op: Op) -> Tensor:
    node = Node(op, array)
    node.edges = None
    return wrap(array, node)


def _overlap(changed: list[np.ndarray], used: list[np.ndarray]) -> bool:
    """Whether an array in `changed` shares memory with another in `used`, which lists the changed ones too."""
    owners = [memory.owner(array) for array in used]
    if all(owner.base is None for owner in owners) and len(set(map(id, owners))) == len(owners):
        return False
    return any(sum(np.may_share_memory(one, other) for other in used) > 1 for one in changed)

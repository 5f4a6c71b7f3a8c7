"""One traced variant of a function, as generated Python: check the guards, run the kernels, hand back the results."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from microtorch.arrays import dtypes
from microtorch.compiler.conditions import Miss
from microtorch.compiler.dry_run import DryRun
from microtorch.compiler.inputs import Inputs
from microtorch.compiler.results import Results
from microtorch.compiler.simplify import simplified
from microtorch.engine.graph import this_thread

if TYPE_CHECKING:
    from microtorch.compiler.linking import Executable

STOPPED = Miss("a branch, a shape or a range check depends on tensor values that keep changing")
READY = Miss("its guards hold, and it waits to be compiled")


class Variant:
    """`run(args, kwargs)` gives the function's result, or a Miss. Until `build()`, it gives READY at best."""

    def __init__(self, trace: DryRun, varying: Collection[str]) -> None:
        self.trace, self.guards = trace, trace.guards
        self.hits = self.stops = 0
        self.source: Callable[[], str] | None = None
        self._guard_gradients()
        self.results = Results(trace)
        self.steps = simplified(trace.recorder.steps, self.results.buffers)
        self.inputs = Inputs(trace, self.steps, varying)
        self._guard_settings()
        self.run = self.guards.function([f"return {self.guards.constant(READY)}"])

    def _guard_gradients(self) -> None:
        for tensor, grad in self.trace.grads_read.values():
            found = self.guards.found(tensor)
            self.guards.walk(grad, f"{found.variable}._grad", f"{found.label}.grad")

    def _guard_settings(self) -> None:
        guards, constant = self.guards, self.guards.constant
        guards.require(f"{constant(this_thread)}.recording is {this_thread.recording}", "the gradient mode")
        guards.require(f"not {constant(this_thread)}.interceptor", "detect_anomaly")
        guards.require_same(f"{constant(dtypes)}._default_float", dtypes.get_default_dtype(), "the default dtype")

    def build(self) -> None:
        """Compile the kernels, and let `run` call them."""
        from microtorch.compiler.linking import Executable  # imports Numba

        self.inputs.place()
        program = Executable(self.steps, self.results.buffers)
        self.results.bind()
        body = [*self.inputs.lines_before(), *self._calls(program), *self.inputs.lines_after(), *self.results.lines]
        self.run, self.source = self.guards.function(body), program.source
        self.guards.scope["kept_alive"] = program
        del self.trace, self.guards, self.inputs, self.results, self.steps  # they hold every array of the traced run

    def _calls(self, program: Executable) -> list[str]:
        """Python that draws the random numbers and calls each stage. If a check fails, it undoes what was done."""
        constant, at_risk = self.guards.constant, []  # each as an expression to assign to, and one for its value
        if program.has_checks:
            for generator in {generator for generator, _ in self.trace.draws}:
                state = f"{constant(generator)}._twister.state"
                at_risk.append((state, state))
            for buffer in program.written_before_a_check:
                if buffer in self.inputs.pinned:
                    block = constant(buffer.memory)
                    at_risk.append((f"{block}[...]", f"{block}.copy()"))
        lines = [f"saved{at} = {value}" for at, (_, value) in enumerate(at_risk)]
        undo = "".join(f"{target} = saved{at}; " for at, (target, _) in enumerate(at_risk))
        for generator, words in self.trace.draws:
            lines.append(f"{constant(words.buffer.memory)}[...] = {constant(generator)}.words({words.size})")
        for stage, argument in program.stages:
            lines.append(f"if {constant(stage)}({constant(argument)}): {undo}return {constant(STOPPED)}")
        return lines

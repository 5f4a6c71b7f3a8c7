"""Writing a group of steps as a Python function for Numba: loops over flat pointers, mostly of constant sizes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from microtorch.compiler.codegen.fusion import Group
from microtorch.compiler.codegen.sharing import cut
from microtorch.compiler.program.steps import Buffer, Literal, Operand, Step, View

# For each op: the kinds of dtype that it is compiled for, and its formula. NumPy is called for the rest.
FORMULAS = {
    "add": ("fiu", "{} + {}"), "subtract": ("fiu", "{} - {}"), "multiply": ("fiu", "{} * {}"),
    "divide": ("f", "{} / {}"), "negative": ("fi", "-{}"), "absolute": ("fi", "abs({})"),
    "reciprocal": ("f", "reciprocal({})"),
    "maximum": ("fiu", "maximum({}, {})"), "minimum": ("fiu", "minimum({}, {})"), "power": ("f", "{} ** {}"),
    "equal": ("fiub", "{} == {}"), "not_equal": ("fiub", "{} != {}"), "less": ("fiub", "{} < {}"),
    "less_equal": ("fiub", "{} <= {}"), "greater": ("fiub", "{} > {}"), "greater_equal": ("fiub", "{} >= {}"),
    "bitwise_and": ("iub", "{} & {}"), "bitwise_or": ("iub", "{} | {}"), "bitwise_xor": ("iub", "{} ^ {}"),
    "logical_and": ("b", "{} & {}"), "logical_or": ("b", "{} | {}"), "invert": ("iub", "~{}"),
    "left_shift": ("u", "{} << {}"), "remainder": ("u", "{} % {}"),
    "isnan": ("f", "np.isnan({})"), "isfinite": ("f", "np.isfinite({})"),
    "exp": ("f", "exp({})"), "log": ("f", "log({})"), "log1p": ("f", "log1p({})"), "tanh": ("f", "tanh({})"),
    "sqrt": ("f", "np.sqrt({})"), "floor": ("f", "np.floor({})"), "ceil": ("f", "np.ceil({})"),
    "sin": ("f", "np.sin({})"), "cos": ("f", "np.cos({})"),
    "copy": ("fiub", "{}"), "where": ("fiub", "select({}, {}, {})"),
}  # fmt: skip
_FOR_INTEGERS = {  # which wrap round
    "add": "add({}, {})", "subtract": "subtract({}, {})", "multiply": "multiply({}, {})",
    "negative": "subtract(subtract({0}, {0}), {0})", "absolute": "maximum({0}, subtract(subtract({0}, {0}), {0}))",
}  # fmt: skip
_COMBINE = {"add": "add_in_any_order", "multiply": "multiply", "maximum": "maximum", "minimum": "minimum"}
_LONGEST_FLOAT32_SUM = 2**14
_LINE = 64  # pieces of an innermost loop are multiples of this, so that they share no cache line


class Kernel(NamedTuple):
    """A function's parameters and body, and the place that each parameter points to."""

    source: str
    pointers: list[tuple[Buffer, int]]
    pieces: int
    callees: dict[int, str]  # the sources of other kernels, by where their addresses go in its last buffer


def constant(numbers: Sequence[Any], name: str) -> tuple[Buffer, int]:
    """A pointer to some int64s."""
    return Buffer(np.dtype(np.int64), len(numbers), "constant", name, np.array(numbers, np.int64)), 0


# A kernel that can be cut first takes a pointer to its piece, the number of pieces, and its thread. This is for one.
ONLY_PIECE = constant([0, 1, 0], "piece")


def type_name(dtype: np.dtype) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def emit(group: Group, needed_later: Collection[Buffer]) -> Kernel:
    """The function for `group`. Only what lands in an input, or in a buffer that is `needed_later`, is stored."""
    return _Writer(group, needed_later).kernel()


class _Writer:
    def __init__(self, group: Group, needed_later: Collection[Buffer]) -> None:
        self.shape, self.steps, self.needed_later = group.shape or (), group.steps, needed_later
        self.pointers: dict[tuple[Buffer, int], str] = {}
        self.registers: dict[View, str] = {}  # the views whose current element is in a variable
        self.body: list[str] = []
        self.setup: list[str] = []
        # What goes before and after the loop at each depth
        self.before: list[list[str]] = [[] for _ in range(len(self.shape) + 1)]
        self.after: list[list[str]] = [[] for _ in range(len(self.shape) + 1)]
        self.count = 0
        self.cut, self.pieces = cut(group)
        # A model has such short, flat loops for each parameter. They share their code if it is told the length.
        self.is_generic = len(self.shape) == 1 and self.cut is None and len(self.steps) <= 4
        if self.is_generic:
            self.pointers[constant(self.shape, str(self.shape[0]))] = "length"

    def kernel(self) -> Kernel:
        stores: dict[View, str] = {}
        for step in self.steps:
            if step.out is None:
                self.body += [f"if {self.read(step.args[0])} != {self.read(step.args[1])}:", "    return 1"]
            elif step.scattered:
                target = self.element(step.out, self.read(step.args[1]))
                self.body.append(f"{target} {'+=' if step.combine else '='} {self.formula(step)}")
            elif step.combine:
                self.reduction(step, step.out, step.combine)
            else:
                formula = self.formula(step)
                stores[step.out] = self.registers[step.out] = (
                    formula if formula.isidentifier() else self.variable(formula)
                )
        for view, variable in stores.items():
            if view.buffer.kind == "input" or view.buffer in self.needed_later:
                self.body.append(f"{self.element(view)} = {variable}")

        lines = [*self.before[-1], *self.body, *self.after[-1]]
        for depth in reversed(range(len(self.shape))):
            is_hidden = 0 < depth == len(self.shape) - 1 and depth != self.cut and self.would_be_unrolled()
            loop = f"for i{depth} in range({f'hidden({self.shape[depth]})' if is_hidden else self.bounds(depth)}):"
            lines = [*self.before[depth], loop, *(f"    {line}" for line in lines or ["pass"]), *self.after[depth]]
        pointers = self.pointers if self.cut is None else {ONLY_PIECE: "piece"} | self.pointers
        types = ", ".join("uint8" if buffer.dtype.kind == "b" else buffer.dtype.name for buffer, _ in pointers)
        head = f"@kernel({types})\ndef loop({', '.join(pointers.values())}):\n"
        body = "".join(f"    {line}\n" for line in [*self.setup, *lines, "return 0"])
        return Kernel(head + body, list(pointers), self.pieces, {})

    def would_be_unrolled(self) -> bool:
        """LLVM writes out a short inner loop, and then vectorises across the rows. That suits only the shortest."""
        most = 56 if self.after[-2] else 48  # a sum of each row stores nothing, and so counts as smaller
        is_cheap = not any(step.op in ("exp", "log", "log1p", "tanh") for step in self.steps)
        return is_cheap and 8 < self.shape[-1] <= min(most, 200 // len(self.steps))

    def bounds(self, dim: int) -> str:
        size = self.shape[dim]
        if dim != self.cut:
            return "length[0]" if self.is_generic else str(size)
        if dim < len(self.shape) - 1:
            return f"piece[0] * {size} // piece[1], (piece[0] + 1) * {size} // piece[1]"
        lines = -(-size // _LINE)
        return f"piece[0] * {lines} // piece[1] * {_LINE}, min((piece[0] + 1) * {lines} // piece[1] * {_LINE}, {size})"

    def variable(self, formula: str) -> str:
        self.count += 1
        self.body.append(f"v{self.count} = {formula}")
        return f"v{self.count}"

    def element(self, view: View, extra: str = "") -> str:
        # Odd and even elements come through one pointer, so that LLVM can read or write them as whole vectors.
        phase = view.offset % view.strides[-1] if view.strides and 1 < view.strides[-1] <= 4 else 0
        pointer = self.pointers.setdefault((view.buffer, view.offset - phase), f"p{len(self.pointers)}")
        terms = [
            f"i{dim}" if stride == 1 else f"{stride} * i{dim}" for dim, stride in enumerate(view.strides) if stride
        ]
        return f"{pointer}[{' + '.join(str(term) for term in (*terms, phase, extra) if term) or 0}]"

    def read(self, operand: Operand, dtype: np.dtype | None = None) -> str:
        if isinstance(operand, Literal):
            have, text = operand.dtype, _literal(operand)
        else:
            if operand not in self.registers:
                self.registers[operand] = self.variable(_loaded(self.element(operand), operand.buffer.dtype))
            have, text = operand.buffer.dtype, self.registers[operand]
        return text if dtype is None or dtype == have else f"{type_name(dtype)}({text})"

    def formula(self, step: Step) -> str:
        assert step.out is not None
        dtype = step.out.buffer.dtype
        if step.op == "gather":
            assert isinstance(step.args[0], View)
            return _loaded(self.element(step.args[0], self.read(step.args[1])), dtype)
        kinds = [np.dtype(bool), step.dtype, step.dtype] if step.op == "where" else [step.dtype] * len(step.args)
        formula = _FOR_INTEGERS.get(step.op) if dtype.kind in "iu" else None
        text = (formula or FORMULAS[step.op][1]).format(*map(self.read, step.args, kinds))
        return f"{dtype.name}({text})" if dtype.kind in "iu" and step.op != "copy" else text  # Numba widens integers

    def reduction(self, step: Step, out: View, combine: str) -> None:
        value, dtype, target, function = self.formula(step), out.buffer.dtype, self.element(out), _COMBINE[combine]
        start = _literal(Literal(repr(_neutral(combine, dtype)), dtype))
        # The innermost loops that stay on one element gather into a variable.
        depth = max((dim + 1 for dim, stride in enumerate(out.strides) if stride), default=0)
        is_revisited = 0 in out.strides[:depth]
        if is_revisited:
            loops = [f"for i{dim} in range({self.bounds(dim)}):" for dim, stride in enumerate(out.strides) if stride]
            self.setup += ["    " * level + line for level, line in enumerate([*loops, f"{target} = {start}"])]
        if depth < len(self.shape):
            self.count += 1
            total = finished = f"total{self.count}"
            if combine == "add" and dtype.kind == "f" and math.prod(self.shape[depth:]) > _LONGEST_FLOAT32_SUM:
                start, value = "0.0", f"float64({value})"
                finished = f"{dtype.name}({total})"
            elif combine in ("maximum", "minimum") and dtype.kind == "f":
                limits = np.iinfo(f"i{dtype.itemsize}")
                of_nan = f"{limits.dtype.name}({limits.max if combine == 'maximum' else limits.min})"  # so it wins
                start, value, finished = f"rank({start}, {of_nan})", f"rank({value}, {of_nan})", f"unranked({total})"
            self.before[depth].append(f"{total} = {start}")
            self.body.append(f"{total} = {function}({total}, {value})")
            value = finished
        self.after[depth].append(
            f"{target} = {function}({_loaded(target, dtype)}, {value})" if is_revisited else f"{target} = {value}"
        )


def _loaded(element: str, dtype: np.dtype) -> str:
    return f"{element} != 0" if dtype.kind == "b" else element  # booleans are stored as bytes


def _literal(literal: Literal) -> str:
    text = {"inf": "np.inf", "-inf": "-np.inf", "nan": "np.nan"}.get(literal.text, literal.text)
    return text if literal.dtype.kind == "b" else f"{literal.dtype.name}({text})"


def _neutral(combine: str, dtype: np.dtype) -> float:
    """The value that changes nothing when it is combined with another."""
    if combine in ("add", "multiply"):
        return dtype.type(combine == "multiply").item()
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return low if combine == "maximum" else high
    if dtype.kind == "b":
        return combine == "minimum"
    return -math.inf if combine == "maximum" else math.inf

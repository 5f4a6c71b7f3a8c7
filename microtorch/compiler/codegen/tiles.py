"""The innermost loops of a convolution, in LLVM's vector types. Each keeps a tile of sums in the registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT, _WORD = ir.IntType(32), ir.IntType(64)


class _Vectors:
    """An LLVM builder, with shorthand for vectors of one floating-point type."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder, self.kind = builder, kind

    def at(self, pointer: Any, offset: Any) -> Any:
        return self.builder.gep(pointer, [_WORD(offset) if type(offset) is int else offset])

    def load(self, pointer: Any, offset: Any, lanes: int) -> Any:
        place = self.builder.bitcast(self.at(pointer, offset), ir.VectorType(self.kind, lanes).as_pointer())
        return self.builder.load(place, align=1)

    def store(self, vector: Any, pointer: Any, offset: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(self.at(pointer, offset), vector.type.as_pointer()), align=1)

    def pick(self, lanes: Sequence[int], first: Any, second: Any = None) -> Any:
        chosen = ir.VectorType(_INT, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, chosen)

    def broadcast(self, pointer: Any, offset: Any, lanes: int) -> Any:
        return self.pick([0] * lanes, self.load(pointer, offset, 1))

    def multiply_add(self, *args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.fmuladd.v{kind.count}{self.kind.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return self.builder.call(function, args)

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def add_products(self, sums: list[list[Any]], by_row: Callable[[int], Any], by_column: list[Any]) -> None:
        for row, totals in enumerate(sums):
            factor = by_row(row)
            for total, other in zip(totals, by_column):
                self.builder.store(self.multiply_add(factor, other, self.builder.load(total)), total)


def _declared(write: Callable[..., None]) -> Any:
    """The intrinsic whose code is `write(vectors, *arguments)`. It takes them as one tuple, a float pointer first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.args[0][0].dtype)
        write(_Vectors(builder, kind), *cgutils.unpack_tuple(builder, args[0]))
        return context.get_dummy_value()

    return intrinsic(lambda typing, arguments: (types.none(arguments), generate))


def products_tile(rows: int, columns: int, lanes: int, out_step: int, weight_step: int) -> Any:
    """For `rows` filters and `columns` vectors of positions: `out = bias + sum(weight * x)`, over `count` taps.

    `taps` has two offsets for each: one into `x`, and one into `weight`.
    """

    def write(v: _Vectors, out: Any, x: Any, weight: Any, bias: Any, taps: Any, count: Any) -> None:
        sums = [[v.variable(v.broadcast(bias, row, lanes)) for _ in range(columns)] for row in range(rows)]
        with cgutils.for_range(v.builder, count) as loop:
            pair = v.at(taps, v.builder.mul(loop.index, _WORD(2)))
            cells, factors = v.at(x, v.builder.load(pair)), v.at(weight, v.builder.load(v.at(pair, 1)))
            inputs = [v.load(cells, column * lanes, lanes) for column in range(columns)]
            v.add_products(sums, lambda row: v.broadcast(factors, row * weight_step, lanes), inputs)
        for row, totals in enumerate(sums):
            for column, total in enumerate(totals):
                v.store(v.builder.load(total), out, row * out_step + column * lanes)

    return _declared(write)


def dots_tile(rows: int, columns: int, lanes: int, out_step: int, span: int) -> Any:
    """For `rows` filters and `columns` taps: `out += sum(grad * x)`, over `span` positions. `taps` has offsets."""

    def write(v: _Vectors, out: Any, x: Any, grad: Any, taps: Any) -> None:
        builder, zeros = v.builder, ir.VectorType(v.kind, lanes)(None)
        sums = [[v.variable(zeros) for _ in range(columns)] for _ in range(rows)]
        starts = [v.at(x, builder.load(v.at(taps, column))) for column in range(columns)]
        with cgutils.for_range(builder, _WORD(span // lanes)) as loop:
            position = builder.mul(loop.index, _WORD(lanes))
            inputs = [v.load(start, position, lanes) for start in starts]
            v.add_products(sums, lambda row: v.load(v.at(grad, position), row * span, lanes), inputs)
        for row, totals in enumerate(sums):
            added = builder.fadd(v.load(out, row * out_step, columns), _across(v, list(map(builder.load, totals))))
            v.store(added, out, row * out_step)

    return _declared(write)


def _across(v: _Vectors, vectors: list[Any]) -> Any:
    """One vector with the sum of the lanes of each of `vectors`. Neighbours are added, halving the lanes each time."""
    count, lanes = len(vectors), vectors[0].type.count
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]])
        vectors = [v.builder.fadd(*(v.pick(range(odd, 2 * lanes, 2), *pair) for odd in (0, 1))) for pair in pairs]
    whole = vectors[0]
    for vector in vectors[1:]:
        size = whole.type.count
        whole = v.pick(range(size + lanes), whole, v.pick([at % lanes for at in range(size)], vector))
    return v.pick(range(count), whole)


def row_copy(length: int, lanes: int, target_step: int, source_step: int) -> Any:
    """`target[i * target_step] = source[i * source_step]`, for `length` elements. Rows are too short for a loop."""
    run = max(1, min(lanes // target_step, 2 * lanes // source_step))

    def copy(v: _Vectors, target: Any, source: Any, count: int) -> None:
        if count == 1:
            v.builder.store(v.builder.load(source), target)
            return
        reach, room = (count - 1) * source_step + 1, (count - 1) * target_step + 1
        spread = v.pick([at // target_step * source_step for at in range(room)], v.load(source, 0, reach))
        if target_step > 1:  # what lies between is written back as it was
            spread = v.pick([at + room * bool(at % target_step) for at in range(room)], spread, v.load(target, 0, room))
        v.store(spread, target, 0)

    def write(v: _Vectors, target: Any, source: Any) -> None:
        def from_element(first: Any, count: int) -> None:
            ends = [
                v.at(p, v.builder.mul(first, _WORD(step))) for p, step in ((target, target_step), (source, source_step))
            ]
            copy(v, ends[0], ends[1], count)

        with cgutils.for_range(v.builder, _WORD(length // run)) as loop:
            from_element(v.builder.mul(loop.index, _WORD(run)), run)
        if length % run:
            from_element(_WORD(length - length % run), length % run)

    return _declared(write)

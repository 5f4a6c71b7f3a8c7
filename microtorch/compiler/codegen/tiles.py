"""The innermost loops of products and convolutions, in LLVM's vector types. A tile of sums stays in the registers."""

from __future__ import annotations

import itertools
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
        return self.call(f"llvm.fmuladd.v{kind.count}{self.kind.intrinsic_name}", kind, *args)

    def load_some(self, pointer: Any, count: Any, lanes: int) -> Any:
        """A vector of the first `count` elements, and then zeros."""
        result = self.variable(zeros := ir.VectorType(self.kind, lanes)(None))
        self.in_part(
            count,
            lanes,
            lambda: self.builder.store(self.load(pointer, 0, lanes), result),
            lambda mask: self.builder.store(self.masked("load", zeros, pointer, _INT(1), mask, zeros), result),
        )
        return self.builder.load(result)

    def store_some(self, vector: Any, pointer: Any, count: Any) -> None:
        self.in_part(
            count,
            vector.type.count,
            lambda: self.store(vector, pointer, 0),
            lambda mask: self.masked("store", vector, vector, pointer, _INT(1), mask),
        )

    def in_part(self, count: Any, lanes: int, whole: Callable[[], Any], part: Callable[[Any], Any]) -> None:
        """Masks cost nothing with AVX-512. Elsewhere they are slow, and are kept for what is less than a vector."""
        builder = self.builder
        limit = self.pick([0] * lanes, builder.bitcast(builder.trunc(count, _INT), ir.VectorType(_INT, 1)))
        mask = builder.icmp_signed("<", limit.type(list(range(lanes))), limit)
        if lanes * (4 if self.kind == ir.FloatType() else 8) == 64:
            part(mask)
            return
        with builder.if_else(builder.icmp_signed(">=", count, _WORD(lanes))) as (then, otherwise):
            with then:
                whole()
            with otherwise:
                part(mask)

    def masked(self, action: str, like: Any, *args: Any) -> Any:
        name = f"llvm.masked.{action}.v{like.type.count}{self.kind.intrinsic_name}.p0"
        return self.call(name, like.type if action == "load" else ir.VoidType(), *args)

    def prefetch(self, pointer: Any, cache: int) -> None:
        """Start to fetch a line into the first or the second cache. Any address will do."""
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(4 - cache), _INT(1))

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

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


def best_tile(rows: int, columns: int, registers: int, most_rows: int, most_columns: int) -> tuple[int, int]:
    """The shape of tile that fits the registers, and covers `rows` by `columns` sums in the fewest cycles."""

    def cycles(shape: tuple[int, int]) -> float:
        R, C = shape  # each cycle starts two multiplications and two loads; one that is not aligned counts twice
        return -(-rows // R) * -(-columns // C) * (max(R * C, R + 2 * C, 8) + (R + 2 * C) / 8 + 1)

    shapes = itertools.product(range(1, min(rows, most_rows) + 1), range(1, most_columns + 1))
    return min([(R, C) for R, C in shapes if registers >= R * C + C + 1], key=cycles)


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


def matrix_tile(R: int, C: int, lanes: int) -> Any:
    """`c = a @ b`, or `c += a @ b`, for up to `R` rows and `C` vectors of columns. `b` is read in whole vectors."""

    def write(v: _Vectors, c: Any, a: Any, b: Any, rows: Any, columns: Any, terms: Any, adds: Any, *steps: Any) -> None:
        builder, (c_down, a_down, a_across, b_down) = v.builder, steps
        sums = [[v.variable(ir.VectorType(v.kind, lanes)(None)) for _ in range(C)] for _ in range(R)]
        exists = [builder.icmp_signed("<", _WORD(row), rows) for row in range(R)]
        starts = [builder.select(exists[row], builder.mul(_WORD(row), a_down), _WORD(0)) for row in range(R)]
        places = [[v.at(v.at(c, builder.mul(_WORD(row), c_down)), at * lanes) for at in range(C)] for row in range(R)]
        for place in itertools.chain(*places):
            v.prefetch(place, 1)
        with cgutils.for_range(builder, terms) as loop:
            factors, line = v.at(a, builder.mul(loop.index, a_across)), v.at(b, builder.mul(loop.index, b_down))
            # A large `a` comes from far away, so each turn asks for a line of the tile after next.
            later_row = builder.add(builder.and_(loop.index, _WORD(7)), _WORD(16))
            v.prefetch(v.at(factors, builder.mul(later_row, a_down)), 2)
            inputs = [v.load(line, column * lanes, lanes) for column in range(C)]
            v.add_products(sums, lambda row: v.broadcast(factors, starts[row], lanes), inputs)
        with builder.if_else(adds) as cases:
            for is_added, case in zip((True, False), cases):
                with case:
                    for row, column in itertools.product(range(R), range(C)):
                        place, total = places[row][column], builder.load(sums[row][column])
                        count = builder.select(exists[row], builder.sub(columns, _WORD(column * lanes)), _WORD(0))
                        total = builder.fadd(total, v.load_some(place, count, lanes)) if is_added else total
                        v.store_some(total, place, count)

    return _declared(write)


def part_copy(lanes: int) -> Any:
    """One vector at `target`: the first `count` elements of `source`, and then zeros."""
    return _declared(lambda v, target, source, count: v.store(v.load_some(source, count, lanes), target, 0))


def square_transpose(lanes: int) -> Any:
    """`lanes` vectors at `target`: the transpose of `count` elements from each of `rows`, padded with zeros."""

    def write(v: _Vectors, target: Any, target_step: Any, source: Any, source_step: Any, rows: Any, count: Any) -> None:
        builder, vectors = v.builder, []
        for row in map(_WORD, range(lanes)):
            wanted = builder.select(builder.icmp_signed("<", row, rows), count, _WORD(0))
            vectors.append(v.load_some(v.at(source, builder.mul(row, source_step)), wanted, lanes))
        for _ in range(lanes.bit_length() - 1):  # each round moves one bit of the column's number to the row's
            pairs = list(zip(vectors[::2], vectors[1::2]))
            vectors = [v.pick(range(odd, 2 * lanes, 2), *pair) for odd in (0, 1) for pair in pairs]
        for row, vector in enumerate(vectors):
            v.store(vector, target, builder.mul(_WORD(row), target_step))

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

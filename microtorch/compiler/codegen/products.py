"""Matrix products. A panel of a few columns of `b` stays in the cache, while tiles of rows of `a` pass over it.

The sizes are in a table, so a few kernels serve every shape. BLAS spends longer rearranging a small product.
"""

from __future__ import annotations

import itertools
import operator

import numpy as np

from microtorch.arrays import threads
from microtorch.compiler.codegen import native
from microtorch.compiler.codegen.sharing import pieces_for
from microtorch.compiler.codegen.tiles import best_tile
from microtorch.compiler.program.steps import Routine, View

_DEEPEST_PANEL = 256  # terms
_BLOCK = 2**18  # elements of `a` that pass over one panel after another
_FEW_ROWS = 32  # so few read a panel where it lies; more earn a copy in which its rows lie together

_TILES = """\
tile = matrix_tile({R}, {C}, {lanes})

@kernel({dtype}, {dtype}, {dtype}, numbers=8)
def loop(c, a, b, rows, columns, terms, adds, c_down, a_down, a_across, b_down):
    for i in range(0, rows, {R}):
        places = offset(c, i * c_down), offset(a, i * a_down), b
        tile(places + (rows - i, columns, terms, adds != 0, c_down, a_down, a_across, b_down))
    return 0
"""
# `table` starts with the addresses of the tiles of one to four vectors. After the sizes comes a row for each unit:
# its rows and columns, and where it starts in `c`, `a` and `b`.
_PANELS = """\
copy, transpose = part_copy({lanes}), square_transpose({lanes})

@kernel(int64, {dtype}, {dtype}, {dtype}, {dtype}, int64)
def loop(piece, c, a, b, scratch, table):
    units, terms, depth, width, is_copied = table[4], table[5], table[6], table[7], table[8]
    c_down, a_down, a_across, b_down, b_across = table[9], table[10], table[11], table[12], table[13]
    panel = offset(scratch, piece[2] * depth * width)
    for number in range(piece[0] * units // piece[1], (piece[0] + 1) * units // piece[1]):
        unit, k = offset(table, 14 + 5 * number), 0
        while k < terms:
            count, j = min(depth, terms - k), 0
            while j < unit[1]:
                start, left = offset(b, unit[4] + k * b_down + j * b_across), min(width, unit[1] - j)
                source, step = panel, width
                if b_across != 1:
                    for p in range(0, left, {lanes}):
                        for t in range(0, count, {lanes}):
                            square = offset(start, p * b_across + t), b_across, left - p, count - t
                            transpose((offset(panel, t * width + p), width) + square)
                elif is_copied or (left % {lanes} and (terms - k - count) * b_down < {lanes}):  # it would read past `b`
                    for t in range(count):
                        for p in range(0, left, {lanes}):
                            copy((offset(panel, t * width + p), offset(start, t * b_down + p), left - p))
                else:
                    source, step = start, b_down
                places = offset(c, unit[2] + j), offset(a, unit[3] + k * a_across), source
                sizes = unit[0], left, count, k, c_down, a_down, a_across, step
                call_address(table[(left - 1) // {lanes}], places + sizes)
                j += width
            k += depth
    return 0
"""


def product(c: View, a: View, b: View) -> Routine:
    """`c = a @ b`. The rows of `c` lie together, and so do the rows or the columns of `b`."""
    (rows, columns), terms, stack = c.shape[-2:], a.shape[-1], list(np.ndindex(c.shape[:-2]))
    size, registers = native.vectors()
    lanes = size // c.dtype.itemsize
    vectors = -(-columns // lanes) if columns <= 4 * lanes else 12  # of many, any width of tile takes its share
    R, C = best_tile(rows, vectors, registers, most_rows=8, most_columns=4)
    depth = -(-terms // -(-terms // _DEEPEST_PANEL) // lanes) * lanes
    pieces = pieces_for(len(stack) * (rows * columns * terms // 4 + terms * (rows + columns)))
    count = -(-min(pieces, threads.get_num_threads()) // len(stack))  # each unit copies its panels anew
    blocks = _blocks(rows, columns, R, lanes, count, _BLOCK // depth)
    widths = {C, *(-(-len(width) // lanes) % C or C for _, width in blocks)}  # a block's last panel may be narrower
    tiles = [_TILES.format(R=R, C=one, lanes=lanes, dtype=c.dtype.name) if one in widths else 0 for one in (1, 2, 3, 4)]
    b_down, b_across = b.strides[-2], b.strides[-1] if columns > 1 else 1
    is_copied = rows > _FEW_ROWS and b_down > C * lanes
    table: list[int | str] = [*tiles, len(stack) * len(blocks), terms, depth, C * lanes, is_copied]
    table += c.strides[-2], *a.strides[-2:], b_down, b_across
    for position, (height, width) in itertools.product(stack, blocks):
        table += len(height), len(width)
        for view, corner in ((c, (height.start, width.start)), (a, (height.start, 0)), (b, (0, width.start))):
            table.append(sum(map(operator.mul, position + corner, view.stretched(c.shape).strides)))
    source = _PANELS.format(lanes=lanes, dtype=c.dtype.name)
    return Routine(source, tuple(table), depth * C * lanes, min(pieces, len(stack) * len(blocks)))


def _blocks(rows: int, columns: int, height: int, width: int, count: int, tallest: int) -> list[tuple[range, range]]:
    """A result as a multiple of `count` blocks, cut at multiples of `height` and `width`."""

    def time(way: tuple[int, int]) -> int:
        # Reading `b` takes as long as a few more rows would, and reading `a` as a few more columns.
        return (max(map(len, _cut(rows, height, way[0]))) + 8) * (max(map(len, _cut(columns, width, way[1]))) + 16)

    down, across = min([(count // across, across) for across in range(1, count + 1) if count % across == 0], key=time)
    down *= -(-rows // (down * tallest))
    return list(itertools.product(_cut(rows, height, down), _cut(columns, width, across)))


def _cut(length: int, step: int, count: int) -> list[range]:
    return [range(length)[span.start * step : span.stop * step] for span in threads.spans(-(-length // step), count)]

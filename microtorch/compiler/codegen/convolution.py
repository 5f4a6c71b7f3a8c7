"""Direct convolution: kernels that read the canvas of `canvas.py` where it lies, with no matrix of columns.

The geometry is in tables, and the sizes are constants. Each thread paints a canvas of its own, a unit at a time: a few
images or a band of one, for one group of channels.
"""

from __future__ import annotations

import functools
import itertools
import math
import textwrap
from typing import Any

import numpy as np

from microtorch.arrays import convolution, threads
from microtorch.arrays.windows import Windows
from microtorch.compiler.codegen import native
from microtorch.compiler.codegen.canvas import Canvas, Tap, axes, canvas_for
from microtorch.compiler.codegen.sharing import pieces_for
from microtorch.compiler.codegen.tiles import best_tile
from microtorch.compiler.program.steps import Routine, Step
from microtorch.compiler.program.tracers import Tracer

_CANVAS_BYTES, _SPANS = 2**19, (384, 800)  # a canvas fits the second cache, and a tile's rows the first
_MOST_PARTIAL_SUMS = 2**19  # elements

# `table` has a row for each source: its first row and column, and how many of each it has.
_PAINT = """\
for source in range({sources}):
    first_row, first_column = table[4 * source], table[4 * source + 1]
    height, width = table[4 * source + 2], table[4 * source + 3]
    low = min(max({lead_rows} - top, 0), {height})
    high = max(min(height + {lead_rows} - top, {height}), low)
    for channel in range({inputs}):
        plane = offset(canvas, (channel * {sources} + source) * {plane})
        if {bands} > 1:
            for i in range(low * {line}):
                plane[i] = 0
            for i in range(high * {line}, {height} * {line}):
                plane[i] = 0
        for image in range(images):
            cells = offset(x, (((first + image) * {groups} + group) * {inputs} + channel) * {in_size} + first_column)
            for row in range(low, high):
                into = offset(plane, row * {line} + image * {pitch} + {lead})
                out_of = offset(cells, (first_row + (top + row - {lead_rows}) * {in_down}) * {in_width})
                paint((into, out_of))
                if width > {painted}:
                    into[{painted}] = out_of[{painted} * {in_across}]
"""
_START = """\
    canvas = offset(scratch, piece[2] * {scratch})
    wide = offset(canvas, {canvas})
    for i in range({scratch}):
        canvas[i] = 0
"""
# After the sources come the targets, likewise, each with where its taps are in the table and how many it has.
_CORRELATE = """\
paint, unpaint = row_copy({painted}, {lanes}, 1, {in_across}), row_copy({kept}, {lanes}, {out_across}, 1)
tile = products_tile({R}, {C}, {lanes}, {wide}, {filter_step})

@kernel(int64, {dtype}, {dtype}, {dtype}, {dtype}, {dtype}, int64)
def loop(piece, out, x, weight, bias, scratch, table):
{start}\
    for unit in range(piece[0] * {units} // piece[1], (piece[0] + 1) * {units} // piece[1]):
        first, group, top = unit // {bands} // {groups} * {images}, unit // {bands} % {groups}, unit % {bands} * {rows}
        images = min({images}, {batch} - first)
{paint}\
        for block in range(0, {outputs}, {R}):
            k = min(block, {outputs} - {R})
            filters = offset(weight, group * {group_step} + k * {filter_step})
            biases = offset(bias, group * {outputs} + k)
            for at in range(4 * {sources}, 4 * {sources} + 6 * {targets}, 6):
                taps, count = offset(table, table[at + 4]), table[at + 5]
                for p in range(0, {wide}, {C} * {lanes}):
                    tile((offset(wide, p), offset(canvas, p), filters, biases, taps, count))
                for r in range({R}):
                    for image in range(images):
                        cells = offset(out, (((first + image) * {groups} + group) * {outputs} + k + r) * {out_size})
                        for row in range(min({rows}, table[at + 2] - top)):
                            into = offset(cells, (table[at] + (top + row) * {out_down}) * {out_width} + table[at + 1])
                            out_of = offset(wide, r * {wide} + row * {line} + image * {pitch})
                            unpaint((into, out_of))
                            if table[at + 3] > {kept}:
                                into[{kept} * {out_across}] = out_of[{kept}]
    return 0
"""
# A piece adds up some of the units, into a slot of its own, for some of the blocks of filters.
_CORRELATE_WEIGHT = """\
paint, paint_grad = row_copy({painted}, {lanes}, 1, {in_across}), row_copy({out_width}, {lanes}, 1, 1)
tile = dots_tile({R}, {C}, {lanes}, {depth}, {wide})

@kernel(int64, {dtype}, {dtype}, {dtype}, {dtype}, int64)
def loop(piece, out, x, grad, scratch, table):
{start}\
    slot, part = piece[0] // {parts}, piece[0] % {parts}
    start, stop = part * {groups} * {blocks} // {parts}, (part + 1) * {groups} * {blocks} // {parts}
    sums = offset(out, slot * {groups} * {blocks} * {R} * {depth})
    for i in range(start * {R} * {depth}, stop * {R} * {depth}):
        sums[i] = 0
    for unit in range(slot * {units} // {slots}, (slot + 1) * {units} // {slots}):
        first, top = unit // {bands} * {images}, unit % {bands} * {rows}
        images, rows = min({images}, {batch} - first), min({rows}, {out_height} - top)
        if images < {images} or rows < {rows}:
            for i in range({R} * {wide}):
                wide[i] = 0
        for block in range(start, stop):
            group = block // {blocks}
            if block == start or block % {blocks} == 0:
{paint}\
            for r in range({R}):
                k = group * {outputs} + min(block % {blocks} * {R} + r, {outputs} - 1)
                for image in range(images):
                    cells = offset(grad, ((first + image) * {groups} * {outputs} + k) * {out_size} + top * {out_width})
                    for row in range(rows):
                        into = offset(wide, r * {wide} + row * {line} + image * {pitch})
                        paint_grad((into, offset(cells, row * {out_width})))
            for j in range(0, {depth}, {C}):
                tile((offset(sums, block * {R} * {depth} + j), canvas, wide, offset(table, 4 * {sources} + j)))
    return 0
"""


def correlate(input: Tracer, weight: Tracer, bias: Tracer | None, windows: Windows, transposed: bool) -> Tracer:
    """`arrays.convolution.correlate_in_pieces`, as a step of the program."""
    if _is_a_long_row(windows):
        return correlate(input.swapaxes(2, 3), weight.swapaxes(3, 4), bias, _upright(windows), transposed).swapaxes(
            2, 3
        )
    recorder, (_, filters, channels, *kernel) = input.recorder, weight.shape
    routine = functools.partial(convolution.correlate_in_pieces, windows=windows, transposed=transposed)
    outputs, taps = channels if transposed else filters, math.prod(kernel)
    bias = recorder.lift(np.zeros(windows.groups * outputs, input.dtype) if bias is None else bias)
    if input.dtype.kind != "f":
        return recorder.call(routine, input, weight, bias)
    value = routine(input.value, recorder.lift(weight).value, bias.value)
    canvas, sizes, table = _plan(input, value.shape, windows, transposed)
    channel_step, filter_step = (channels * taps, taps) if transposed else (taps, channels * taps)
    targets, pairs = list(itertools.product(canvas.down.targets, canvas.across.targets)), list[int]()
    taps_start = len(table) + 6 * len(targets)
    for (rows, down), (cells, across) in targets:
        found = _taps(canvas, sizes, down, across, windows, channel_step)
        table += rows.start, cells.start, len(rows), len(cells), taps_start + len(pairs), len(found)
        pairs += itertools.chain(*found)
    vectors = -(-canvas.span // sizes["lanes"])
    R, C = best_tile(outputs, vectors, native.vectors()[1], 12, 12)
    units, steps = sizes["units"] * windows.groups, (targets[0][0][0].step, targets[0][1][0].step)
    sizes |= {"R": R, "C": C, "wide": -(-vectors // C) * C * sizes["lanes"], "units": units, "targets": len(targets)}
    sizes |= {"out_down": steps[0], "out_across": steps[1], "kept": min(len(cells) for _, (cells, _) in targets)}
    sizes |= {"filter_step": filter_step, "group_step": filters * channels * taps}
    multiplications = (input.size if transposed else value.size) * channels * taps
    pieces = min(units, pieces_for(multiplications // 8 + 4 * (input.size + value.size)))
    return _recorded(_CORRELATE, 8, sizes, table + pairs, pieces, value, input, weight, bias)


def correlate_weight(input: Tracer, output: Tracer, windows: Windows) -> Tracer:
    """`arrays.convolution.correlate_weight_in_pieces`, as steps of the program."""
    if _is_a_long_row(windows):
        return correlate_weight(input.swapaxes(2, 3), output.swapaxes(2, 3), _upright(windows))
    routine = functools.partial(convolution.correlate_weight_in_pieces, windows=windows)
    if input.dtype.kind != "f":
        return input.recorder.call(routine, input, output)
    value = routine(input.value, input.recorder.lift(output).value)
    canvas, sizes, table = _plan(input, output.shape, windows, False)
    found = _taps(
        canvas, sizes, canvas.down.targets[0][1], canvas.across.targets[0][1], windows, math.prod(windows.kernel)
    )
    groups, filters, depth = value.shape
    R, C = best_tile(filters, depth, native.vectors()[1], 12, 12)
    blocks, padded = -(-filters // R), -(-depth // C) * C
    table += [offset for offset, _ in sorted(found, key=lambda pair: pair[1])] + [0] * (padded - depth)
    pieces = pieces_for(output.size * depth // 8 + 4 * (input.size + output.size))
    count = min(pieces, threads.get_num_threads())
    most = min(pieces, sizes["units"], max(_MOST_PARTIAL_SUMS // value.size, 1))
    slots = max(n for n in range(1, most + 1) if n % count == 0 or count % n == 0)  # so that all threads get as much
    parts = min(-(-count // slots), groups * blocks)
    sizes |= {"R": R, "C": C, "wide": -(-canvas.span // sizes["lanes"]) * sizes["lanes"], "depth": padded}
    sizes |= {"blocks": blocks, "slots": slots, "parts": parts}
    partial = np.zeros((slots, groups, blocks * R, padded), value.dtype)
    partial[0, :, :filters, :depth] = value
    sums = _recorded(_CORRELATE_WEIGHT, 16, sizes, table, slots * parts, partial, input, output)[..., :filters, :depth]
    return sums.sum(0) if slots > 1 else sums[0]


def _is_a_long_row(windows: Windows) -> bool:
    return windows.padded[0] == 1 and windows.space[1] > 2 * _SPANS[1]


def _upright(windows: Windows) -> Windows:
    """The row as a column, which can be cut into bands."""
    fields: Any = [field[::-1] for field in windows[:6]]
    return Windows._make([*fields, windows.groups])


def _plan(
    input: Tracer, out_shape: Any, windows: Windows, transposed: bool
) -> tuple[Canvas, dict[str, Any], list[int]]:
    """The canvas, the constants that both kernels use, and the table of sources."""
    (batch, channels, height, width), lanes = input.shape, native.vectors()[0] // input.itemsize
    down, across = axes(windows, transposed)
    planes = channels // windows.groups * len(down.sources) * len(across.sources)
    span = min(max(_CANVAS_BYTES // input.itemsize // planes, _SPANS[0]), _SPANS[1])
    count, tile = threads.get_num_threads(), 3 * lanes

    def time(canvas: Canvas) -> float:
        units = -(-batch // canvas.images) * -(-down.length // canvas.rows)
        return -(-units // count) * (-(-canvas.span // tile) * tile + canvas.plane / 8 + lanes)

    canvas = min(
        (canvas_for(windows, transposed, batch, max(span * part // 24, 1)) for part in range(28, 3, -1)), key=time
    )
    sources, bands = canvas.sources(), -(-down.length // canvas.rows)
    plane = (-(-canvas.plane // lanes) | 1) * lanes  # an odd number of vectors, so that planes do not share cache sets
    sizes = {
        "dtype": input.dtype.name, "lanes": lanes, "batch": batch, "groups": windows.groups,
        "inputs": channels // windows.groups, "in_size": height * width, "in_width": width,
        "in_down": sources[0][0].step, "in_across": sources[0][1].step,
        "outputs": out_shape[1] // windows.groups, "out_size": math.prod(out_shape[2:]),
        "out_height": out_shape[2], "out_width": out_shape[3],
        "images": canvas.images, "rows": canvas.rows, "bands": bands, "units": -(-batch // canvas.images) * bands,
        "sources": len(sources), "painted": min(map(len, across.sources)), "height": canvas.rows + down.reach,
        "lead_rows": down.lead, "lead": across.lead, "pitch": across.pitch, "line": canvas.line, "plane": plane,
        "canvas": planes * plane + 32 * lanes,  # the last tile reads past the end
    }  # fmt: skip
    return canvas, sizes, [n for rows, cells in sources for n in (rows.start, cells.start, len(rows), len(cells))]


def _taps(
    canvas: Canvas, sizes: dict[str, Any], down: tuple[Tap, ...], across: tuple[Tap, ...], windows: Windows, step: int
) -> list[tuple[int, int]]:
    """For each channel and tap, its offset on the canvas and in a filter, whose channels lie `step` apart."""
    pairs = [
        (canvas.offset(one, other, sizes["plane"]), one.position * windows.kernel[1] + other.position)
        for one, other in itertools.product(down, across)
    ]
    size = sizes["sources"] * sizes["plane"]
    return [(channel * size + cell, channel * step + tap) for channel in range(sizes["inputs"]) for cell, tap in pairs]


def _recorded(
    template: str, indent: int, sizes: dict[str, Any], table: list[int], pieces: int, value: np.ndarray, *args: Any
) -> Tracer:
    recorder = args[0].recorder
    sizes = sizes | {"scratch": sizes["canvas"] + sizes["R"] * sizes["wide"]}
    paint = textwrap.indent(_PAINT.format(**sizes), " " * indent)
    source = template.format(**sizes, start=_START.format(**sizes), paint=paint)
    out, needed = recorder.result(value, *args)
    if needed:
        operands = [
            recorder.operand(one if one.flags.c_contiguous else one.copy(), None) for one in map(recorder.lift, args)
        ]
        recorder.add(
            Step("routine", out.place, operands, function=Routine(source, tuple(table), sizes["scratch"], pieces))
        )
    return out

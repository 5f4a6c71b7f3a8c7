"""Convolution of arrays shaped [batch, channels, *space], as matrix products.

What each tap reads is copied into a row of a matrix ("im2col"), and the filters multiply that. This is done for a few
images at a time, so that the matrix stays in the cache. `phases.py` has the layout that makes those copies quick.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microtorch.arrays import Array, Shape, devices, kernels, products, threads
from microtorch.arrays.phases import Canvas, Run, canvas_for
from microtorch.arrays.windows import Windows

_AT_ONCE, _AT_ONCE_ON_GPU = 2**19, 2**27  # elements of columns and results
_LEAST_SPAN = 512  # BLAS rearranges the filters for every product, which must be long enough to repay that
_MOST_PARTIAL_SUMS = 2**22  # elements
Piece = tuple[slice, int]  # some images, and the first row of a band


def correlate(input: Array, weight: Array, bias: Array, windows: Windows, transposed: bool = False) -> Array:
    """The convolution. Or its transpose, in which `input` is shaped like the convolution's result."""
    channels = weight.shape[1] * windows.groups if transposed else len(weight)
    shape = (len(input), channels, *(windows.space if transposed else windows.counts))
    if _is_one_window(windows) or not input.size:
        matrix = weight.reshape(len(weight), -1)
        if not input.size:
            return devices.library_of(input).zeros(shape, input.dtype)
        result = products.matmul(input.reshape(len(input), -1), matrix if transposed else matrix.T).reshape(shape)
        return result if bias is None else result + bias.reshape(-1, *[1] * len(windows.space))
    flat = _two_dimensional(windows)
    input = input.reshape(*input.shape[:2], *(flat.counts if transposed else flat.space))
    weight = weight.reshape(flat.groups, -1, weight.shape[1], *flat.kernel)
    routine = input.library.correlate if isinstance(input, devices.Proxy) else correlate_in_pieces
    return routine(input, weight, bias, flat, transposed).reshape(shape)


def correlate_weight(input: Array, output: Array, windows: Windows) -> Array:
    """The gradient of a convolution's weight, given that of its `output`."""
    shape = (output.shape[1], input.shape[1] // windows.groups, *windows.kernel)
    if not input.size:
        return devices.library_of(input).zeros(shape, input.dtype)
    if _is_one_window(windows):
        return products.matmul(output.reshape(len(input), -1).T, input.reshape(len(input), -1)).reshape(shape)
    flat = _two_dimensional(windows)
    input, output = input.reshape(*input.shape[:2], *flat.space), output.reshape(*output.shape[:2], *flat.counts)
    routine = input.library.correlate_weight if isinstance(input, devices.Proxy) else correlate_weight_in_pieces
    return routine(input, output, flat).reshape(shape)


def _is_one_window(windows: Windows) -> bool:
    """Then the layer is a linear one."""
    return windows.kernel == windows.space == windows.padded and windows.groups == 1


@functools.lru_cache(maxsize=256)
def _two_dimensional(windows: Windows) -> Windows:
    """A signal is one row; or if it is long, one column, which can be cut into bands."""
    if (
        windows.kernel == windows.stride == (1, 1) and windows.padded == windows.space
    ):  # any rows will do: take long ones
        height, width = windows.space
        joined = max(rows for rows in range(1, max(_LEAST_SPAN // width, 1) + 1) if height % rows == 0)
        return windows._replace(space=(height // joined, width * joined))
    if len(windows.space) == 2:
        return windows
    order = -1 if windows.space[0] > 2 * _LEAST_SPAN else 1
    fields: Any = [(neutral, *field)[::order] for neutral, field in zip((1, 1, 1, 1, 0, 0), windows[:6])]
    return Windows._make([*fields, windows.groups])


def correlate_in_pieces(input: Array, weight: Array, bias: Array, windows: Windows, transposed: bool) -> Array:
    """`weight` is [group, output channel, input channel, *kernel]. Transposed, the two kinds of channel swap roles."""
    library, groups = devices.library_of(input), windows.groups
    channels = groups * weight.shape[2 if transposed else 1]
    result = library.empty((len(input), channels, *(windows.space if transposed else windows.counts)), input.dtype)
    canvas, pieces = _cut(input, channels, windows, transposed)
    targets = []
    for (rows, down), (cells, across) in itertools.product(canvas.down.targets, canvas.across.targets):
        target = result[:, :, _slice(rows), _slice(cells)]
        if not down or not across:  # the stride skips these cells
            target[...] = 0 if bias is None else bias[:, None, None]
        elif transposed:
            filters = weight[..., _slice(down[0].taps), _slice(across[0].taps)].transpose(0, 3, 4, 1, 2)
            targets.append(
                (target, filters.copy().reshape(groups, -1, channels // groups).swapaxes(1, 2), down, across)
            )
        else:
            targets.append((target, weight.reshape(groups, channels // groups, -1), down, across))

    def compute(piece: Piece) -> None:
        painted = _painted(input, canvas, piece)
        for target, filters, down, across in targets:
            if transposed:
                columns = _taps(painted, canvas, groups, down[0], across[0]).transpose(0, 2, 3, 1, 4)
            else:
                columns = _columns(painted, canvas, windows, down, across)
            out = (filters @ columns.reshape(groups, -1, canvas.span)).reshape(channels, -1)
            if bias is not None:
                out += bias[:, None]
            part, wide = _band(target, out, canvas, piece)
            part[...] = wide

    _each(input, compute, pieces)
    return result


def correlate_weight_in_pieces(input: Array, output: Array, windows: Windows) -> Array:
    """The result is [group, output channel, input channel and kernel]."""
    groups, channels = windows.groups, output.shape[1]
    canvas, pieces = _cut(input, channels, windows, False)
    (_, down), (_, across) = canvas.down.targets[0], canvas.across.targets[0]

    def add_up(some: slice) -> Array:
        total: Array = None
        for piece in pieces[some]:
            grad = devices.library_of(input).zeros((channels, canvas.span), input.dtype)
            part, wide = _band(output, grad, canvas, piece)
            wide[...] = part
            columns = _columns(_painted(input, canvas, piece), canvas, windows, down, across)
            term = columns.reshape(groups, -1, canvas.span) @ grad.reshape(groups, -1, canvas.span).swapaxes(1, 2)
            total = term if total is None else np.add(total, term, out=total)
        return total

    size = channels * input.shape[1] // groups * math.prod(windows.kernel)
    totals = _each(input, add_up, threads.spans(len(pieces), min(max(_MOST_PARTIAL_SUMS // size, 2), 64)))
    return kernels.contiguous(functools.reduce(np.add, totals).swapaxes(1, 2))


def _cut(input: Array, channels: int, windows: Windows, transposed: bool) -> tuple[Canvas, list[Piece]]:
    taps = math.prod(windows.kernel) // (math.prod(windows.stride) if transposed else 1) or 1
    span = (_AT_ONCE if devices.on_host(input) else _AT_ONCE_ON_GPU) // (input.shape[1] * taps + channels)
    canvas = canvas_for(windows, transposed, len(input), max(span, _LEAST_SPAN))
    batches = [slice(first, first + canvas.images) for first in range(0, len(input), canvas.images)]
    return canvas, list(itertools.product(batches, range(0, canvas.down.length, canvas.rows)))


def _each(input: Array, function: Callable[[Any], Array], pieces: Sequence[Any]) -> list[Array]:
    if not devices.on_host(input):
        return list(map(function, pieces))
    with threads.cores:  # even for one piece, whose product would wake BLAS's threads
        return threads.each(function, pieces)


def _painted(input: Array, canvas: Canvas, piece: Piece) -> Array:
    """The canvas for one piece of `input`, as [channel, source, plane]."""
    (images, top), sources, lead = piece, canvas.sources(), canvas.across.lead
    batch, top, height = input[images], top - canvas.down.lead, canvas.rows + canvas.down.reach
    painted = devices.library_of(input).zeros((input.shape[1], len(sources), canvas.plane), input.dtype)
    planes = painted[..., : height * canvas.line].reshape(*painted.shape[:2], height, canvas.images, -1)
    for at, (rows, cells) in enumerate(sources):
        rows, first = rows[max(top, 0) : max(top + height, 0)], max(-top, 0)
        if rows and cells:
            source = batch[:, :, _slice(rows), _slice(cells)].transpose(1, 2, 0, 3)
            planes[:, at, first : first + len(rows), : len(batch), lead : lead + len(cells)] = source
    return painted


def _taps(painted: Array, canvas: Canvas, groups: int, down: Run, across: Run) -> Array:
    """A view of what the taps of two runs read, as [group, channel, tap down, tap across, span]."""
    channels, size = len(painted) // groups, painted[0].size
    shape = groups, channels, len(down.taps), len(across.taps), canvas.span
    steps = channels * size, size, down.shifts.step * canvas.line, across.shifts.step, 1
    return _strided(painted.reshape(-1)[canvas.offset(down, across, canvas.plane) :], shape, steps)


def _columns(painted: Array, canvas: Canvas, windows: Windows, down: Sequence[Run], across: Sequence[Run]) -> Array:
    """The same for all the runs of a convolution."""
    if len(down) == len(across) == 1:
        return _taps(painted, canvas, windows.groups, down[0], across[0])
    shape = windows.groups, len(painted) // windows.groups, *windows.kernel, canvas.span
    columns = devices.library_of(painted).empty(shape, painted.dtype)
    for one, other in itertools.product(down, across):
        columns[:, :, _slice(one.taps), _slice(other.taps)] = _taps(painted, canvas, windows.groups, one, other)
    return columns


def _band(images: Array, wide: Array, canvas: Canvas, piece: Piece) -> tuple[Array, Array]:
    """A view of one piece of `images`, and one of the same cells in `wide`, which is [channel, span]."""
    part = images[piece[0], :, piece[1] : piece[1] + canvas.rows].transpose(1, 2, 0, 3)
    return part, wide.reshape(len(wide), canvas.rows, canvas.images, -1)[tuple(map(slice, part.shape))]


def _strided(memory: Array, shape: Shape, steps: Shape) -> Array:
    strides = tuple([step * memory.itemsize for step in steps])
    if type(memory) is np.ndarray:
        return np.ndarray(shape, memory.dtype, memory, 0, strides)  # as_strided, at a tenth of the cost
    return devices.cupy().lib.stride_tricks.as_strided(memory, shape, strides)


def _slice(cells: range) -> slice:
    return slice(cells.start, None if cells.stop < 0 else cells.stop, cells.step)

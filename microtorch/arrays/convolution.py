"""Convolution of arrays shaped [batch, channels, *space], as matrix products.

A few images at a time are copied into strips of [row, tap across, channel, image and column]: once for each position
that the kernel has across a row. The strips of the rows that a window covers then lie together, and are the matrix that
the filters multiply to give one row of results. Neighbouring matrices overlap, so nothing is copied for the taps down.
Layers whose shapes leave those rows too short go another way: see `FewWindows` and `im2col.py`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from microtorch.arrays import Array, Shape, devices, im2col, kernels, memory, products, sums, threads
from microtorch.arrays.windows import ONE_CELL, FewWindows, Reading, Windows, as_slice, few_windows, inside

_AT_ONCE, _AT_ONCE_ON_GPU = 2**20, 2**26  # elements of strips and results
_LINE = 1280  # the columns of the products for all groups, where nothing speaks for fewer
_MOST_PARTIAL_SUMS = 2**22  # elements


class _Piece(NamedTuple):
    images: slice
    rows: slice  # of the results
    columns: slice


def correlate(input: Array, weight: Array, bias: Array, windows: Windows, transposed: bool = False) -> Array:
    """The convolution. Or its transpose, in which `input` is shaped like the convolution's result."""
    channels = weight.shape[1] * windows.groups if transposed else len(weight)
    shape = (len(input), channels, *(windows.space if transposed else windows.counts))
    if not input.size:
        return devices.library_of(input).zeros(shape, input.dtype)
    if _is_one_window(windows) or _is_pointwise(input, weight.size, windows):
        matrix = weight.reshape(len(weight), -1).T if transposed else weight.reshape(len(weight), -1)
        if _is_one_window(windows):
            return _biased(products.matmul(input.reshape(len(input), -1), matrix.T).reshape(shape), bias)
        return _biased(products.matmul(matrix, input.reshape(*input.shape[:2], -1)).reshape(shape), bias)
    if few := few_windows(windows):
        return _biased(_correlate_by_window(input, weight, few, transposed, shape), bias)
    if im2col.suits(len(input), len(weight), windows):
        return _biased((im2col.correlate_transposed if transposed else im2col.correlate)(input, weight, windows), bias)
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
    if _is_pointwise(input, math.prod(shape), windows):
        input, output = (one.reshape(*one.shape[:2], -1) for one in (input, output))
        return sums.total(products.matmul(output, input.swapaxes(1, 2)), (0,)).reshape(shape)
    if few := few_windows(windows):
        return _correlate_weight_by_window(input, output, few, shape)
    if im2col.suits(len(input), shape[0], windows):
        return im2col.correlate_weight(input, output, windows).reshape(shape)
    flat = _two_dimensional(windows)
    input, output = input.reshape(*input.shape[:2], *flat.space), output.reshape(*output.shape[:2], *flat.counts)
    routine = input.library.correlate_weight if isinstance(input, devices.Proxy) else correlate_weight_in_pieces
    return routine(input, output, flat).reshape(shape)


def _biased(result: Array, bias: Array) -> Array:
    if bias is not None:
        result += bias.reshape(-1, *[1] * (result.ndim - 2))
    return result


def _correlate_by_window(input: Array, weight: Array, few: FewWindows, transposed: bool, shape: Shape) -> Array:
    result = kernels.full(input, shape, 0)
    for position, (cells, taps) in enumerate(few.reads):
        window = slice(position, position + 1)
        source, target = (window, cells) if transposed else (cells, window)
        part = correlate(few.as_channels(input, source), few.as_channels(weight, taps), None, few.rest, transposed)
        few.add_to(result, target, part)
    return result


def _correlate_weight_by_window(input: Array, output: Array, few: FewWindows, shape: Shape) -> Array:
    result = kernels.full(input, shape, 0)
    for position, (cells, taps) in enumerate(few.reads):
        operands = few.as_channels(input, cells), few.as_channels(output, slice(position, position + 1))
        few.add_to(result, taps, correlate_weight(*operands, few.rest))
    return result


def _is_one_window(windows: Windows) -> bool:
    """Then the layer is a linear one."""
    return windows.kernel == windows.space == windows.padded and windows.groups == 1


def _is_pointwise(input: Array, weights: int, windows: Windows) -> bool:
    """Whether each image is itself the matrix to multiply, and large enough for a product of its own."""
    is_plain = max(windows.kernel + windows.stride) == windows.groups == 1 and windows.padded == windows.space
    return is_plain and type(input) is np.ndarray and math.prod(windows.space) ** 2 >= max(weights, 2**12)


@functools.lru_cache(maxsize=256)
def _two_dimensional(windows: Windows) -> Windows:
    """A signal is one row. For a 1x1 filter any rows will do, and long ones are quicker."""
    if len(windows.space) == 1:
        fields: Any = [(neutral, *field) for neutral, field in zip(ONE_CELL, windows[:6])]
        return Windows._make([*fields, windows.groups])
    if windows.kernel == windows.stride == (1, 1) and windows.padded == windows.space:
        height, width = windows.space
        joined = max(rows for rows in range(1, max(_LINE // width, 1) + 1) if height % rows == 0)
        return windows._replace(space=(height // joined, width * joined))
    return windows


def correlate_in_pieces(input: Array, weight: Array, bias: Array, windows: Windows, transposed: bool) -> Array:
    """`weight` is [group, output channel, input channel, *kernel]. Transposed, the two kinds of channel swap roles."""
    library, groups = devices.library_of(input), windows.groups
    channels = weight.shape[2 if transposed else 1]
    shape = (len(input), groups * channels, *(windows.space if transposed else windows.counts))
    result, (downs, acrosses) = library.empty(shape, input.dtype), windows.readings(transposed)
    # The channels that are summed over go last.
    if transposed:
        weight = kernels.transposed(weight.reshape(*weight.shape[:2], -1)).reshape(groups, *weight.shape[2:], -1)
    else:
        weight = weight.transpose(0, 1, 3, 4, 2)

    def filters_for(down: Reading, across: Reading) -> Array:
        return weight[:, :, as_slice(down.taps), as_slice(across.taps)].copy().reshape(groups, 1, channels, -1)

    def compute(job: tuple[Reading, _Piece]) -> None:
        across, piece = job
        strips, top = _strips(input, groups, downs, across, piece)
        for down in downs:
            part = _part(result[:, :, as_slice(down.cells), as_slice(across.cells)], groups, piece)
            if part.size and down.taps and across.taps:
                out = filters[down, across] @ _matrices(strips, top, down, piece, part.shape[1])
                if bias is not None:
                    out += bias.reshape(groups, 1, channels, 1)
                kernels.copy_into(part, out.reshape(part.shape))
            else:  # the stride skips these cells
                part[...] = 0 if bias is None else bias.reshape(groups, 1, channels, 1, 1)

    pairs = list(itertools.product(downs, acrosses))
    filters = dict(zip(pairs, _each(input, lambda pair: filters_for(*pair), pairs, weight.size)))
    # OpenBLAS is much quicker on a product so small that it need not rearrange the operands first.
    line = products.MOST_UNPACKED // (max(one.size for one in filters.values()) // groups or 1) // 16 * 16
    line = min(line, _longest(groups)) if line >= 64 else _longest(groups)
    jobs = [(across, piece) for across in acrosses for piece in _pieces(input, shape[1], downs[0], across, line)]
    _each(input, compute, jobs, input.size + result.size)
    return result


def correlate_weight_in_pieces(input: Array, output: Array, windows: Windows) -> Array:
    """The result is [group, output channel, input channel and kernel]."""
    groups, ((down,), (across,)) = windows.groups, windows.readings(False)
    pieces = _pieces(input, output.shape[1], down, across, 2 * _longest(groups))

    def add_up(some: slice) -> Array:
        total: Array = None
        for piece in pieces[some]:
            grad = _part(output, groups, piece)
            matrices = _matrices(*_strips(input, groups, [down], across, piece), down, piece, grad.shape[1])
            terms = matrices @ kernels.copied(grad).reshape(*grad.shape[:3], -1).swapaxes(2, 3)
            total = terms.sum(1) if total is None else np.add(total, terms.sum(1), out=total)
        return total

    size = output.shape[1] * input.shape[1] // groups * math.prod(windows.kernel)
    runs = threads.spans(len(pieces), min(max(_MOST_PARTIAL_SUMS // size, 2), 64))
    total = functools.reduce(np.add, _each(input, add_up, runs, input.size + output.size))
    by_channel = total.reshape(groups, math.prod(windows.kernel), -1, total.shape[2]).swapaxes(1, 2)
    return kernels.transposed(by_channel.reshape(total.shape))


def _longest(groups: int) -> int:
    return -(-_LINE // min(groups, 4))


def _pieces(input: Array, channels: int, down: Reading, across: Reading, line: int) -> list[_Piece]:
    """Pieces whose strips and results stay in the cache, each with about `line` results in a row of its images."""
    batch, height, width = len(input), len(down.cells), len(across.cells)
    for_a_result = input.shape[1] * len(across.taps) * down.stride + channels
    if devices.on_host(input):
        room = max(_AT_ONCE // for_a_result, line * min(height, 4))
        images = min(max(line // width, room // width if height == 1 else 0, 1), -(-batch // 2))
    else:  # where a product copies its operands
        room = max(_AT_ONCE_ON_GPU // (for_a_result * max(len(down.taps), 1)), 1)
        images = max(min(room // width, batch), 1)
    # A piece also copies the rows that a tall kernel reads below it, so it should be taller still.
    widest = room if len(down.taps) <= 8 else max(room // (2 * len(down.taps)), min(room, _LINE // 4))
    parts = -(-width // widest)
    counts = -(-batch // images), -(-height * images * -(-width // parts) // room), parts
    counts = (counts[0] + counts[0] % 2 * (counts[0] > 1), *counts[1:])
    return list(itertools.starmap(_Piece, itertools.product(*map(threads.spans, (batch, height, width), counts))))


def _each(input: Array, function: Callable[[Any], Array], jobs: Sequence[Any], elements: int) -> list[Array]:
    if not devices.on_host(input):
        return list(map(function, jobs))
    with threads.cores:  # even on one thread, as a product would wake BLAS's
        if elements <= _AT_ONCE // 32:
            return list(map(function, jobs))
        threads.take_over_products()
        memory.keep_more_freed_memory()
        return threads.each(function, jobs)


def _strips(input: Array, groups: int, downs: Sequence[Reading], across: Reading, piece: _Piece) -> tuple[Array, int]:
    """The strips for one piece, as [group, row, tap across, channel, image, column]; and the row that they start at."""
    top = min(down.first + piece.rows.start * down.stride for down in downs)
    bottom = max(down.last + (piece.rows.stop - 1) * down.stride for down in downs) + 1
    library, (height, width) = devices.library_of(input), input.shape[2:]
    rows, into = inside(range(top, bottom), height)
    source, (start, stop) = (
        _part(input, groups, _Piece(piece.images, rows, slice(None))),
        piece.columns.indices(2**62)[:2],
    )
    shape = groups, max(bottom - top, 0), len(across.taps), *source.shape[2:4], stop - start
    is_padded = source.shape[1] < bottom - top or across.first < 0 or across.last + (stop - 1) * across.stride >= width
    strips = (library.zeros if is_padded else library.empty)(shape, input.dtype)
    for tap in range(len(across.taps)):
        first = across.first + tap * across.step
        cells, kept = inside(range(first + start * across.stride, first + stop * across.stride, across.stride), width)
        kernels.copy_into(strips[:, into, tap, :, :, kept], source[..., cells])
    return strips, top


def _matrices(strips: Array, top: int, down: Reading, piece: _Piece, rows: int) -> Array:
    """For each group and each of `rows` rows of results, the matrix that the filters multiply."""
    strips = strips.reshape(*strips.shape[:2], math.prod(strips.shape[2:4]), -1)
    groups, _, depth, line = strips.shape
    by_group, by_row, *rest = strips.strides
    shape, strides = (
        (groups, rows, len(down.taps), depth, line),
        (by_group, by_row * down.stride, by_row * down.step, *rest),
    )
    first = down.first + piece.rows.start * down.stride - top
    if type(strips) is np.ndarray:  # as_strided, at a tenth of the cost
        view = np.ndarray(shape, strips.dtype, strips, first * by_row, strides)
    else:
        view = devices.cupy().lib.stride_tricks.as_strided(strips[:, first:], shape, strides)
    return view.reshape(groups, rows, -1, line)  # a copy, if the kernel is dilated


def _part(images: Array, groups: int, piece: _Piece) -> Array:
    """A view of one piece of `images`, as [group, row, channel, image, column]."""
    part = images[piece.images, :, piece.rows, piece.columns]
    return part.reshape(len(part), groups, part.shape[1] // groups, *part.shape[2:]).transpose(1, 3, 2, 0, 4)

"""Convolution. It is linear in its input and in its weight, so three ops are one another's derivatives."""

from __future__ import annotations

from collections.abc import Sequence

from microtorch.arrays import Array, Shape, convolution, dtypes, errors, shapes
from microtorch.arrays.windows import Windows
from microtorch.extensions.declaring import op
from microtorch.extensions.events import event
from microtorch.extensions.views import not_a_view
from microtorch.nn.functional.padding import pad
from microtorch.ops.conversion import in_float32
from microtorch.ops.layouts import channels_last
from microtorch.ops.reductions import sum_over
from microtorch.tensors import Tensor

__all__ = ["conv1d", "conv2d", "conv_transpose2d", "conv_transpose1d"]

Sizes = int | Sequence[int]


def _per_channel(grad: Array) -> Array:
    return sum_over(grad, (0, *range(2, grad.ndim)), False)


@in_float32
@op(
    input=lambda grad, weight, layout: _transposed_convolution(grad, weight, None, layout),
    weight=lambda grad, input, layout: _convolution_weight(input, grad, layout),
    bias=_per_channel,
)
def _convolution(input: Array, weight: Array, bias: Array, layout: Windows) -> Array:
    return convolution.correlate(input, weight, bias, layout)


@in_float32
@op(
    "ConvolutionBackward0",
    output=lambda grad, weight, layout: _convolution(grad, weight, None, layout),
    weight=lambda grad, output, layout: _convolution_weight(grad, output, layout),
    bias=_per_channel,
)
def _transposed_convolution(output: Array, weight: Array, bias: Array, layout: Windows) -> Array:
    return convolution.correlate(output, weight, bias, layout, transposed=True)


@op(
    input=lambda grad, output, layout: _transposed_convolution(output, grad, None, layout),
    output=lambda grad, input, layout: _convolution(input, grad, None, layout),
)
def _convolution_weight(input: Array, output: Array, layout: Windows) -> Array:
    return convolution.correlate_weight(input, output, layout)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters [out, in / groups, width] over an input [batch, in, length]."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters [out, in / groups, height, width] over images [batch, in, height, width]."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


@event
def convolve(
    dims: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    """A convolution over `dims` spatial dimensions."""
    name = f"conv{dims}d"
    _check(name, dims, input, weight, bias, groups, transposed=False)
    if input.ndim == dims + 1:
        return convolve(dims, input[None], weight, bias, stride, padding, dilation, groups)[0]
    kernel, strides, dilations = weight._array.shape[2:], each(dims, stride, "stride"), each(dims, dilation, "dilation")
    layout = Windows(
        input._array.shape[2:], kernel, strides, dilations, *margins(padding, kernel, strides, dilations), groups
    )
    return laid_out_like(input, _convolution(input, weight, bias, fitting(name, layout)))


@event
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Run `conv1d` backwards: each input element stamps filters [in, out / groups, width] on the output."""
    _check("conv_transpose1d", 1, input, weight, bias, groups, transposed=True)
    strides, dilations = (1, *each(1, stride, "stride")), (1, *each(1, dilation, "dilation"))
    before, extra = (0, *each(1, padding, "padding", 0)), (0, *each(1, output_padding, "output_padding", 0))
    row = conv_transpose2d(input.unsqueeze(-2), weight.unsqueeze(-2), bias, strides, before, extra, groups, dilations)
    return not_a_view(row.squeeze(-2))


@event
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Run `conv2d` backwards: each input element stamps filters [in, out / groups, height, width] on the output."""
    _check("conv_transpose2d", 2, input, weight, bias, groups, transposed=True)
    if input.ndim == 3:
        return conv_transpose2d(input[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
    kernel, strides, dilations = weight._array.shape[2:], each(2, stride, "stride"), each(2, dilation, "dilation")
    before, extra = each(2, padding, "padding", 0), each(2, output_padding, "output_padding", 0)
    if any(more >= max(step, gap) for more, step, gap in zip(extra, strides, dilations)):
        raise RuntimeError(f"output_padding {extra} must be smaller than stride {strides} or dilation {dilations}")
    covered = [
        (n - 1) * step + gap * (k - 1) + 1 for n, k, step, gap in zip(input.shape[2:], kernel, strides, dilations)
    ]
    space = tuple(size - 2 * cut + more for size, cut, more in zip(covered, before, extra))
    if min(space) < 1:
        raise RuntimeError(f"conv_transpose2d: padding {before} leaves no output for an input of {list(input.shape)}")
    # Where output_padding reaches past the windows, one more of them must not seem to fit.
    after = tuple(cut - more for cut, more in zip(before, extra))
    inner = tuple(size + min(0, cut) for size, cut in zip(space, after))
    layout = Windows(inner, kernel, strides, dilations, before, tuple(max(0, cut) for cut in after), groups)
    if inner == space:
        return laid_out_like(input, _transposed_convolution(input, weight, bias, layout))
    result = pad(_transposed_convolution(input, weight, None, layout), (0, space[1] - inner[1], 0, space[0] - inner[0]))
    return result if bias is None else result + bias[:, None, None]


def laid_out_like(images: Tensor, result: Tensor) -> Tensor:
    """`result`, with its channels last in memory if those of `images` are. A later dropout draws in that order."""
    array = images._array
    if array.ndim != 4 or array.flags.c_contiguous or not array.transpose(0, 2, 3, 1).flags.c_contiguous:
        return result
    if array.strides[2] < array.strides[3] or array.strides[0] < array.strides[2]:  # PyTorch looks even at sizes of 1
        return result
    return result.contiguous(channels_last)


def each(dims: int, given: Sizes, name: str, least: int = 1) -> Shape:
    """A setting for each spatial dimension, given as one int or as several."""
    values = (given,) if type(given) is int else shapes.ints([given])
    if len(values) not in (1, dims) or min(values) < least:
        raise RuntimeError(f"{name} must be one int or {dims}, each at least {least}, not {given}")
    return values * dims if len(values) == 1 else values


def margins(padding: Sizes | str, kernel: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """The padding before and after each dimension."""
    if not isinstance(padding, str) or padding == "valid":
        both = each(len(kernel), 0 if isinstance(padding, str) else padding, "padding", 0)
        return both, both
    if padding != "same" or max(stride) > 1:
        raise RuntimeError(f'padding {padding!r} with stride {stride}: use ints, "valid", or "same" with a stride of 1')
    totals = [gap * (size - 1) for size, gap in zip(kernel, dilation)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def fitting(name: str, layout: Windows) -> Windows:
    """`layout`, provided that at least one window fits."""
    if min(layout.counts) < 1 or 0 in layout.space + layout.kernel:
        raise RuntimeError(
            f"{name}: a kernel of {list(layout.kernel)} with dilation {list(layout.dilation)} does not fit an input "
            f"of {list(layout.space)}, padded to {list(layout.padded)}: use padding, or fewer layers that shrink it"
        )
    return layout


def _check(
    name: str, dims: int, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    for operand in (input, weight):
        if not isinstance(operand, Tensor):
            raise errors.not_a_tensor(name, operand)
    shape, filters = input._array.shape, weight._array.shape
    if len(shape) not in (dims + 1, dims + 2) or len(filters) != dims + 2:
        raise RuntimeError(
            f"{name} needs a {dims + 2}-d weight and an input of [batch, channels, {dims} more] or [channels, {dims} "
            f"more], but got {list(filters)} and {list(shape)}"
        )
    if groups < 1 or filters[0] % groups or 0 in filters:
        raise RuntimeError(f"{name}: a weight of shape {list(filters)} cannot be divided into {groups} groups")
    ins, outs = (filters[0], filters[1] * groups) if transposed else (filters[1] * groups, filters[0])
    if shape[-dims - 1] != ins:
        raise RuntimeError(
            f"{name}: a weight of {list(filters)} needs {ins} input channels, but the input is {list(shape)}"
        )
    if bias is not None and bias._array.shape != (outs,):
        raise RuntimeError(f"{name} needs a bias of shape [{outs}], not {list(bias.shape)}")
    dtypes.require_same(name, input, weight, bias)
    dtypes.refuse_bool(name, input)

"""Random convolutions: any kernel, stride, dilation, padding and groups, in one or two dimensions, or transposed."""

import random
from types import SimpleNamespace


def geometry(seed):
    draw = random.Random(seed)
    name = draw.choice(["conv1d", "conv2d", "conv2d", "conv_transpose2d"])
    groups, dims = draw.choice([1, 1, 2, 5]), 1 if name == "conv1d" else 2
    ins, outs = draw.choice([1, 2, 5]), draw.choice([1, 3, 9, 13])
    kernel, stride, dilation, padding = (
        [draw.choice(choices) for _ in range(dims)]
        for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2, 3], [0, 1, 4])
    )
    extra = [draw.choice([0, 1, 6, 19] if dims == 2 else [0, 40, 300]) for _ in range(dims)]
    if name == "conv_transpose2d":
        space = [2 * margin + 1 + more for margin, more in zip(padding, extra)]
        weight = [groups * ins, outs, *kernel]
    else:
        space = [
            max(gap * (k - 1) + 1 - 2 * margin, 1) + more
            for k, gap, margin, more in zip(kernel, dilation, padding, extra)
        ]
        weight = [groups * outs, ins, *kernel]
    shapes = [draw.choice([1, 2, 6, 7]), groups * ins, *space], weight, *[[groups * outs]] * draw.randrange(2)
    settings = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    return SimpleNamespace(name=name, shapes=shapes, settings=settings)


def nearly_spanned(seed):
    """A geometry whose kernel covers most of one axis or of both, as a text CNN's does."""
    draw, case = random.Random(seed), geometry(seed)
    input, weight = case.shapes[:2]
    for axis in draw.choice([[-1], [2], [2, -1]]):
        at = 0 if axis == 2 else -1
        stride, dilation, padding = (case.settings[name][at] for name in ("stride", "dilation", "padding"))
        weight[axis], count = draw.choice([17, 30]), draw.choice([1, 1, 2, 3])
        size = dilation * (weight[axis] - 1) + 1 + (count - 1) * stride - 2 * padding + draw.randrange(stride)
        input[axis] = count if "transpose" in case.name else size
    return case


def convolution_and_gradients(library, case, device="cpu", dtype="float64"):
    operands = [
        library.randn(shape, dtype=getattr(library, dtype)).to(device).requires_grad_() for shape in case.shapes
    ]
    out = getattr(library.nn.functional, case.name)(*operands, **case.settings)
    return [out.detach(), *library.autograd.grad((out * out).sum(), operands)]

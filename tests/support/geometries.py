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


def convolution_and_gradients(library, case, device="cpu", dtype="float64"):
    operands = [
        library.randn(shape, dtype=getattr(library, dtype)).to(device).requires_grad_() for shape in case.shapes
    ]
    out = getattr(library.nn.functional, case.name)(*operands, **case.settings)
    return [out.detach(), *library.autograd.grad((out * out).sum(), operands)]

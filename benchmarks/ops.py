"""Time every op, forward and backward, on about 100 and about 1,000,000 elements, beside PyTorch.

    python benchmarks/ops.py [TEXT ...] [--all]

Prints our time as a multiple of PyTorch's for each op that is slower when small, or over 4 times slower when large.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import time
import warnings
from typing import Any

UNARY = """exp expm1 tanh sigmoid relu abs neg square sin cos atan sinh cosh erf clone sign floor ceil trunc round
nan_to_num log log2 log10 log1p sqrt rsqrt reciprocal tan asin acos tril triu sum mean prod max min median norm var std
t flatten squeeze trace diag diagonal isnan isinf isfinite logical_not nonzero count_nonzero argmax argmin argsort"""
BINARY = """mul add sub div true_divide atan2 remainder pow maximum minimum matmul mm eq ne lt le gt ge isclose allclose
equal logical_and logical_or logical_xor"""
ALONG_A_DIM = """sum mean prod logsumexp amax amin max min median cumsum cumprod softmax log_softmax var std
sort unsqueeze argmax argmin unbind"""
ACTIVATIONS = "leaky_relu elu gelu silu softplus logsigmoid dropout normalize mish hardswish hardtanh"
LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits"
IN_PLACE = "neg_ abs_ exp_ log_ sqrt_ sign_ relu_ sigmoid_ tanh_ floor_ ceil_ round_ zero_ tril_ triu_"
OTHERS = """x * 2; x ** 2; x ** 1.7; 2 ** x; x.floor_divide(y).detach(); x.lerp(y, 0.3); x.addcmul(y, y)
torch.where(mask, x, y); x.masked_fill(mask, 0); x.clamp(0.3, 0.7); x.masked_select(mask); x[mask]; mask & mask
mask | mask; mask ^ mask; ~mask; mask.all(1); mask.any(1); index.flatten().bincount(); index.unique()
x.detach().histogram(10); x.norm(dim=1); x.topk(3); x[None].bmm(y[None]); x.mv(row); x.flatten().dot(y.flatten())
row.outer(row); row.addmm(x, y); torch.einsum('ij,kj->ik', x, y); x.reshape(-1); x.view(-1); x.T.contiguous()
x.unflatten(1, (2, -1)); x.transpose(0, 1); x.swapaxes(0, 1); x.movedim(0, 1); x.permute(1, 0); row.expand(n, n)
torch.broadcast_to(row, (n, n)); torch.broadcast_tensors(x, row); x.flip(1); x.roll(1, 1); row.repeat(n, 1)
row.tile(n, 1); torch.meshgrid(row, row, indexing='ij'); x.double(); torch.cat([x, y]); torch.stack([x, y])
torch.hstack([x, y]); torch.vstack([x, y]); x.narrow(1, 1, 5); x.select(1, 2); x.split(n // 2); x.chunk(2); x[1:]
x[labels]; x[:, labels]; x.gather(1, index); x.scatter(1, index, y); x.scatter_add(1, index, y)
x.index_select(0, labels); x.index_add(0, labels, y); x.repeat_interleave(2, 0); x.clone().add_(y); x.clone().sub_(y)
x.clone().mul_(y); x.clone().div_(y); x.clone().copy_(y); x.clone().fill_(1); x.clone().clamp_(0.3, 0.7)
x.addcdiv(y, y); x.clone().masked_fill_(mask, 0); F.linear(x, y, row); F.embedding(labels, x); F.one_hot(labels, n)
F.gelu(x, approximate='tanh'); F.cross_entropy(x, labels); F.nll_loss(x, labels); F.layer_norm(x, (n,), row, row)
F.batch_norm(x, None, None, row, row, True); F.pad(x, (1, 1, 1, 1)); F.conv1d(image.flatten(2), kernel.flatten(2))
F.conv2d(image, kernel, padding=1); F.conv_transpose2d(image, kernel); F.max_pool1d(image.flatten(2), 2)
F.max_pool2d(image, 2); F.avg_pool2d(image, 2); F.adaptive_avg_pool2d(image, 1); F.dropout2d(image)
F.scaled_dot_product_attention(image, image, image); F.interpolate(image, scale_factor=2); F.group_norm(image, 2)
F.interpolate(image, scale_factor=2, mode='bilinear'); F.instance_norm(image); F.rms_norm(x, (n,), row); F.glu(x)
F.prelu(x, row); F.kl_div(x, y.detach(), reduction='sum'); F.cosine_similarity(x, y); F.adaptive_max_pool2d(image, 2)
torch.cdist(x, y); torch.searchsorted(row.detach().sort().values, x.detach()); x.scatter_reduce(1, index, y, 'amax')
x.quantile(0.3, 1); torch.isin(index, labels); x.take(index); x.take_along_dim(index, 1); x.index_fill(0, labels, 0)
x.index_put((labels,), y, True); x.diff()
x.unfold(1, 2, 2); x.nanmean(1); torch.var_mean(x, 1); x.cov(); torch.trapezoid(x)
torch.tensordot(x, y, 1); x[None].baddbmm(x[None], y[None]); row.diag_embed(); x.fmod(y); x.logaddexp(y)"""
EXPRESSIONS = [
    *(f"x.{name}()" for name in UNARY.split()),
    *(f"x.{name}(y)" for name in BINARY.split()),
    *(f"x.{name}(1)" for name in ALONG_A_DIM.split()),
    *(f"F.{name}(x)" for name in ACTIVATIONS.split()),
    *(f"F.{name}(x, y.detach())" for name in LOSSES.split()),
    *(f"x.clone().{name}()" for name in IN_PLACE.split()),
    *OTHERS.replace("\n", "; ").split("; "),
]
SIZES = {"small": (10, (2, 2, 5, 5), 1.0), "large": (1000, (64, 16, 32, 32), 4.0)}  # a side, an image, the limit


def operands(library: str, size: str) -> dict[str, Any]:
    torch, (n, image, _) = importlib.import_module(library), SIZES[size]
    torch.manual_seed(0)
    shapes = {"x": (n, n), "y": (n, n), "row": (n,), "image": image, "kernel": (image[1], image[1], 3, 3)}
    found = {name: (torch.rand(shape) * 0.8 + 0.1).requires_grad_() for name, shape in shapes.items()}
    found |= {"mask": torch.rand(n, n) > 0.5, "index": torch.rand(n, n).argsort(), "labels": torch.randint(n, (n,))}
    return found | {"torch": torch, "F": torch.nn.functional, "n": n}


def best_times(library: str, size: str, expressions: list[str]) -> list[float]:
    """The shortest time of each expression together with its backward pass, in microseconds."""
    warnings.simplefilter("ignore")
    scope, times = operands(library, size), []
    leaves = [value for value in scope.values() if getattr(value, "requires_grad", False) is True]
    for expression in expressions:
        function = eval(f"lambda: {expression}", scope)
        first = (lambda result: result[0]) if isinstance(function(), tuple) else (lambda result: result)
        out = first(function())
        grad = scope["torch"].ones(out.shape, dtype=out.dtype) if getattr(out, "requires_grad", False) else None
        runs: list[float] = []
        deadline = time.perf_counter() + (0.02 if size == "small" else 0.05)
        while len(runs) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            out = first(function())
            if grad is not None:
                out.backward(grad)
            runs.append(time.perf_counter() - start)
            for leaf in leaves:
                leaf.grad = None
        times.append(min(runs) * 1e6)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text", nargs="*", help="only the expressions that hold one of these")
    parser.add_argument("--all", action="store_true", help="print every op")
    args = parser.parse_args()
    expressions = [one for one in EXPRESSIONS if not args.text or any(text in one for text in args.text)]
    for size, (_, _, limit) in SIZES.items():
        times = []
        for library in ("microtorch", "torch"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                times.append(pool.apply(best_times, (library, size, expressions)))
        rows = sorted(
            ((ours / theirs, name, ours, theirs) for name, ours, theirs in zip(expressions, *times)), reverse=True
        )
        within, median = sum(row[0] <= limit for row in rows), rows[len(rows) // 2][0]
        print(f"\n{size}: {within} of {len(rows)} within {limit:g}x; median {median:.2f}x")
        for ratio, name, ours, theirs in rows:
            if ratio > limit or args.all:
                print(f"{ratio:6.2f}  {ours:9,.1f} us  {theirs:9,.1f} us  {name}")


if __name__ == "__main__":
    main()

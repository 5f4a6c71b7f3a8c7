"""One-line corners of the API. Each gives PyTorch's result, or raises PyTorch's class of exception."""

import functools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from both import Raised, assert_same, outcome

import microtorch

DTYPES = """
~f; f & f; b - b; -b; b - 1; 1 - b; b + b; b * b; b ** 2; i ** -1; i ** -i; 2 ** -i; i // 0; i % 0; i.floor(); b.sign()
i.softmax(0); i.var(); i.norm(); i @ i; b.max(); b.cumsum(0); i.clamp(0.5, 2); i.add(i, alpha=0.5)
f.add(i[0], alpha=0.5); f.to(torch.uint8).any(); f.half() * 2; f.half().sum(); f.half().mean(); f.half() + f
f.half().softmax(1); i.int() * i; i.int().sum(); i.to(torch.uint8) + i.to(torch.int8); i.to(torch.uint8) - 3; i / 2
i // 2.0; i ** 0.5; 2.5 ** i; b / b; i.div(-2, rounding_mode="trunc"); i.sum(dtype=torch.float64)
i.mean(dtype=torch.float32); i.prod(); i.relu(); i.abs(); torch.where(b, 1, 0.0); torch.where(b, 1, 0)
torch.where(b, i, 0.5); torch.where(f, f, f); torch.equal(f, f.double()); torch.allclose(f, f.double()); i == 1.5
f * True; b * 2; b + 1.5; torch.maximum(i, f[0, :2]); torch.stack([i, b]); i.type(torch.FloatTensor); f.type()
b.relu(); f.type(torch.long); f.type_as(i); isinstance(f, torch.FloatTensor); f.to(i); f.to(float)
"""
MAKING = """
torch.tensor("a"); torch.tensor(["a"]); torch.tensor([[1], [1, 2]]); torch.tensor(None); torch.tensor({1})
torch.tensor(2 ** 70); torch.tensor([f[0, 0], f[0, 1]]); torch.tensor([f[0], f[1]]); torch.tensor([f[0, :1], f[1, :1]])
torch.tensor([w.sum(), 2]); torch.tensor([np.float64(1), 2.0]); torch.tensor([a, a]); torch.tensor(range(3))
torch.tensor(np.array(["a"])); torch.tensor(np.ones(2, object)); torch.tensor([True, 2]); torch.tensor([[], []])
torch.tensor(np.int32(3)); torch.tensor(w); torch.tensor([1.9, -1.9], dtype=torch.long); torch.tensor([1e300])
torch.from_numpy(a[::-1]); torch.from_numpy([1]); np.shares_memory(torch.FloatTensor(a).numpy(), a)
torch.FloatTensor(a.astype(float)); torch.Tensor(i); torch.Tensor(3.0); torch.LongTensor([1.5])
torch.Tensor(torch.Size([1, 2])).shape; torch.Tensor((1, 2)); torch.Tensor(2, 3).shape; torch.Tensor(); torch.zeros(-1)
torch.zeros(2.0); torch.zeros(2, dtype=float); torch.zeros(2, dtype=np.float32); torch.zeros(size=(1, 2))
torch.ones([2]); torch.ones(()); torch.full((2,), True); torch.eye(2, 3); torch.full_like(i, 2.7); torch.zeros(i[1], 1)
torch.arange(0, 1, 0); torch.arange(3, 1); torch.arange(0, 1, 0.1); torch.arange(5, 0, -2); torch.arange(end=3)
torch.arange(i[1]); torch.arange(2, dtype=torch.float); torch.range(1, 3); torch.linspace(0, 1, -1)
torch.linspace(0, 1, 1); torch.linspace(-1, 3, 7); torch.linspace(0, 10, 4, dtype=torch.long); torch.logspace(-1, 1, 3)
f.new_zeros(2); i.new_full((1,), 3); torch.as_tensor(a, dtype=torch.double); torch.device("gpu"); f.to("mps")
str(torch.device("cuda", 0)); repr(f.device); repr(f.dtype); repr(f.shape[1:]); f.shape.numel()
"""
SHAPES = """
e.max(0); e.argmax(); e.max(1); e.amax(); e.logsumexp(0); e.var(); e.sum(0); e.softmax(0); f.sum((0, 0)); f.sum(())
f.sum(axis=1, keepdims=True); f.size(3); f.sum().size(0); f.permute(0, 0); f.permute(0); f.expand(3, 3); f.view(-1, -1)
e.view(-1, 0); f.reshape(-2, 3); f.flatten(1, 0); torch.ones(2, 2, 2).t(); torch.cat([]); torch.stack([])
torch.cat([f.sum()]); torch.cat([f, torch.tensor([])]); torch.cat([f, i]); torch.cat(f); torch.cat([f, 1])
torch.stack([f, f.T]); torch.cat((f, f), axis=1); f.dot(f); f.mm(f[0]); f.gather(0, i)
f.gather(0, torch.tensor([[-1]])); f.topk(5); f.split(0); f.split([1, 2]); f.chunk(0); f.masked_fill(f, 1); f.repeat(2)
f.index_select(0, torch.tensor([-1])); f.scatter(0, torch.tensor([[5]]), 1.0); f.unsqueeze(3); f.clamp(); f.clamp(2, 1)
f.index_add(0, torch.tensor([5]), f[:1]); f.var(False); f.std(dim=1, keepdim=True); f.norm(dim=1); f.norm(1)
torch.where(f > 2); torch.einsum("ij,jk", f, f); torch.einsum("ij->k", f); torch.einsum("ij,ij", f, f[:1])
torch.einsum("i,i", [i, i]); f.round(decimals=1); n.max(); n.max(0); n.sort(); n.sort(descending=True); n.relu()
n.sign(); n.clamp(0, 1); n.median(); n.argmin(); n.topk(2)
"""
INDEXING = """
f.sum()[0]; f[0, 0, 0]; f[1.0]; f["a"]; f[torch.tensor([0.5])]; f[torch.tensor([5])]; f[b, b]; f[[]]; f[True]
f[[[0, 1], [1, 2]]]; f[torch.tensor([1, 0], dtype=torch.uint8)]; torch.arange(24).view(2, 3, 4)[0, :, [1, 2]]
f[range(2), i]; f[:, i[0]:]; f[np.int64(1)]; f[b, 1]; f[[True, False]]; f[None, [0]]; f[:, i].is_contiguous()
f[i.int() - 1]; f[np.array([[0], [1]])]; f[-3]; f[:, 5:]; put(f, 0, [1, 2, 3]); put(f, 0, a); put(f, [0], i)
put(f, 0, i); put(f, 0, torch.ones(1, 1, 3)); put(i, 0, 2.7); put(f, f > 2, 0)
put(f, (0, [0, 2]), torch.tensor([7.0, 8.0])); put(f, 5, 1); put(f, (range(2), i), 9); put(f, slice(None), w[0])
put(f, b, w[0]); i.fill_(float("nan")); f.add_(torch.ones(3, 2, 3)); f.expand(2, 2, 3).add_(1)
f.expand(2, 2, 3).fill_(1); f.expand(2, 2, 3)[0].add_(1); f.copy_(i); f.copy_(f[None]); f.mul_(f.double()); i.div_(2)
f.add_(w); w.data.add_(1); w.detach().mul_(2); w[0].add_(1); b.add_(1); put(f, f[0] > 2, 0); put(f, f.T > 2, 0)
f[f.T > 2]; f[:, b]; put(f, b, 7); put(i, b, -100); put(i, b, 2.7); put(i, b, float("nan")); put(b, ~b, True)
put(w, f > 2, 0); put(i.byte(), b, 300); i.byte().masked_fill(b, 300); i.byte().masked_fill(b, -1)
i.masked_fill(b, 1e30); put(f, (1, f[0] > 2), 0); put(f, (..., f[0] > 2), 0); put(f, True, 3)
put(f, f > 2, f[f > 2] * 2)
"""
PYTHON = """
f.item(); float(f); int(f); len(f.sum()); iter(f.sum()); list(i); 2 in i; format(f, ".2f"); [1, 2][f[0, 0]]
[1, 2][i[:1]]; sum(f); f + a[0]; f[0, :2] + a; a * w[0, :2]; a + f[0, :2]; a @ f; f.T @ a; a == f[0, :2]; np.exp(f)
np.asarray(w); np.array([i, i]); a / f[0, :2]; f.add_(-0.5, f); f.addcmul_(2, f, f); i.new([3]); f.ndimension()
torch.finfo(torch.float16).eps; torch.iinfo(torch.int8).min; torch.finfo(i.dtype); f + [1]; f == None; f != "a"
f < None; f * None; torch.add(1, f); torch.exp(2.0); torch.sigmoid(a); torch.sum([1]); torch.mul(f, [1]); reversed(i)
max(i); abs(-i); +i; bool(e); f.sum().tolist(); len({f, f, w}); torch.tanh(input=f); torch.tanh(f, f); f.sum(bad=1)
"""
GRADIENTS = """
w.sum().backward(torch.ones(2)); w.backward(f.double()); setattr(w, "grad", i); setattr(w, "grad", 1)
setattr(w, "grad", f[0]); setattr(w * 1, "requires_grad", False); setattr(w, "data", i); setattr(w, "data", 1)
f.register_hook(print); f.retain_grad(); grad(w.sum(), f); again(w.relu(), 2); again(F.leaky_relu(w), 2)
again(w ** 2, 3); again(w * 3, 2); w.exp().grad_fn.next_functions[0][0].variable; grad(w.sum(), [w, w]); grad(w, w, f)
grad(w.sum(), torch.ones(1, requires_grad=True)); grad(f.sum(), w)
grad(w.sum(), torch.ones(1, requires_grad=True), allow_unused=True); twice((w * 2).sum()); twice((w + 1).sum())
twice(w[0].mean()); twice((w / 2).sum()); twice(torch.cat([w, -w]).sum()); twice(w[i - 1].sum())
grad((w - 3).relu().sqrt().sum(), w); w.long(); w.argmax(); quietly(lambda: w[0]); quietly(lambda: w * 1)
quietly(lambda: w.numpy()); quietly(lambda: w.add_(1)); grad((w * 0).norm(), w)
"""
LOSSES = """
F.mse_loss(f, f.double()); F.mse_loss(w, f.long()); F.mse_loss(i, i); F.mse_loss(f, f, reduction="x"); F.mse_loss(e, e)
F.binary_cross_entropy(f / 9, f.double() / 9); F.binary_cross_entropy(f / 9, f); F.binary_cross_entropy(n, n * 0)
F.binary_cross_entropy(f / 9, f / 7, size_average=False); F.binary_cross_entropy(f / 9, f / 7, reduce=False)
F.binary_cross_entropy_with_logits(f, f.double()); F.binary_cross_entropy_with_logits(f, f.long())
F.linear(f, f.double()); F.linear(a, f); F.linear(f, f.T); F.cross_entropy(f, i + 1); F.cross_entropy(f, i.float())
F.cross_entropy(f, i[:1]); F.cross_entropy(f, i[:, None]); F.cross_entropy(f, i * 0 - 100)
F.cross_entropy(f, i, weight=f[0, :2]); F.cross_entropy(f[0], i[0]); F.cross_entropy(f, f.long()); F.one_hot(i, 2)
F.one_hot(-i); F.embedding(f, f); F.embedding(i, f); F.nll_loss(f, i.byte())
"""
RANDOM = """
torch.rand(2, dtype=torch.long); torch.randint(3, 3, (1,)); torch.multinomial(-f, 1); torch.multinomial(f, 5)
torch.normal(0, -1, (1,)); torch.randint(5); torch.randint(high=5, size=(3,)); torch.normal(f, -f); f.uniform_(2, 1)
torch.bernoulli(f); w.normal_()
"""
GROUPS = (DTYPES, MAKING, SHAPES, INDEXING, PYTHON, GRADIENTS, LOSSES, RANDOM)
EXPRESSIONS = [line.strip() for group in GROUPS for line in group.strip().replace("\n", ";").split(";")]
# These mix a tensor with a NumPy array or name its device, so the GPU's outcome is rightly not the CPU's.
CPU_ONLY = re.compile(r"\ba\b|np\.|\.numpy|\.device|\.type\(\)|isinstance")
CASES = [
    (line, device) for device in ("cpu", "cuda") for line in EXPRESSIONS if device == "cpu" or not CPU_ONLY.search(line)
]


def making_tensors_on_the_gpu(library):
    factories = "tensor zeros ones full eye arange linspace logspace rand randint"
    on_gpu = {name: functools.partial(getattr(library, name), device="cuda") for name in factories.split()}
    return SimpleNamespace(**vars(library) | on_gpu)


def scope(library):
    def put(target, index, value):
        target[index] = value
        return target

    def twice(loss):
        loss.backward()
        loss.backward()
        return names["w"].grad

    def again(value, times):
        for _ in range(times):
            (value,) = library.autograd.grad(value.sum(), names["w"], create_graph=True)
        return value.detach()

    def quietly(function):
        with library.no_grad():
            return function()

    values = [[1.0, 2.5, 3.0], [4.0, 0.5, 6.25]]
    names = {
        "f": library.tensor(values),
        "w": library.tensor(values, requires_grad=True),
        "i": library.tensor([1, 2]),
        "b": library.tensor([True, False]),
        "n": library.tensor([0.5, float("nan"), 0.25]),
        "e": library.zeros(0, 3),
        "a": np.ones(2, np.float32),
    }
    tools = {"put": put, "twice": twice, "again": again, "quietly": quietly, "grad": library.autograd.grad}
    return {"torch": library, "F": library.nn.functional, "np": np, **tools, **names}


@pytest.mark.parametrize(("expression", "device"), CASES)
def test_expression(expression, device, torch):
    ours = microtorch if device == "cpu" else making_tensors_on_the_gpu(microtorch)
    want, got = (outcome(library, lambda lib=library: eval(expression, scope(lib))) for library in (torch, ours))
    assert not (isinstance(want, Raised) and want.kind in (NameError, SyntaxError))
    assert_same(got, want, rtol=2e-3 if "half" in expression else 1e-5)

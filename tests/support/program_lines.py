"""The lines that random programs are made of. Each works on tensors `a` and `b`."""

from hypothesis import strategies as st

OPS = """a + b; a * b; a - 0.5 * b; a.tanh(); a.sin(); a.relu(); a.clone(); a.sum(0); a.mean(); a @ b; a.softmax(-1)
torch.cat([a, b]); torch.stack([a, b]); a[[0, 0]]; a[a > 0.01]; a.flip(0); a.sum() * b
a.repeat(*[1] * a.ndim, 1); a.max(-1).values; a.sort(0).values; F.layer_norm(a, a.shape[-1:]); F.silu(a)"""
# Ops with several outputs and custom Functions, each of which adds its outputs to the pool
SEVERAL = """[Wave.apply(a)]; [Kept.apply(a)]; Pair.apply(a, b); Pair.apply(a, b)[1:]; [Squash.apply(a.clone())]
[Scaled.apply(a, [b.sum()])]; lstm(a.reshape(-1, 1, 3))[1]; lstm(a.reshape(-1, 1, 3))[:1]; a.unbind(0)[:2]"""
VIEWS = """a[0]; a[-1]; a[1:]; a[..., ::2]; a[..., 1]; a[None]; a.transpose(0, -1); a.view(-1); a.reshape(-1)
a.detach(); a.diagonal(); a.expand(2, *a.shape)[1]; a.squeeze(); a.contiguous()"""
WRITES = """a.add_(b); a.mul_(b); a.mul_(0.5); a.tanh_(); a.relu_(); a.zero_(); a.copy_(b); a.sub_(b.sum(), alpha=0.1)
a[0] = b; a[-1] = 0.5; a[1:] = b[1:]; a[0] += b.mean(); a[[0]] = b.sum(); a[a > 0.01] = 0.25; a[..., 0] *= b[..., 0]
a.masked_fill_(b > 0.01, -0.5); a[0, [1]] = b.mean(); a.clamp_(-0.3, 0.7)"""
PICK = st.integers(0, 30)


def one_of(lines):
    return st.sampled_from(lines.replace("\n", "; ").split("; "))

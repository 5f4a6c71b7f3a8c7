"""Learning a pair force from orbits, through a leapfrog integrator; then their shapes."""

import torch

torch.manual_seed(14)
start, speed = torch.randn(5, 3), 0.1 * torch.randn(5, 3)


def simulate(strength, softening):
    x, v = start, speed
    for _ in range(3):
        gaps = x.unsqueeze(0) - x.unsqueeze(1)
        v = v + 0.1 * strength * (gaps / (gaps.square().sum(-1, keepdim=True) + softening).pow(1.5)).sum(1)
        x = x + 0.1 * v
    return x, v


observed, _ = simulate(2.0, 0.5)
guess = torch.tensor([1.0, 1.0], requires_grad=True)
optimizer = torch.optim.SGD([guess], lr=20.0, momentum=0.5, nesterov=True)
for _ in range(10):
    optimizer.zero_grad()
    x, v = simulate(*guess)
    loss = torch.linalg.norm(x - observed) ** 2 / 10
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        guess.clamp_min_(0.1)
    print(loss.item(), *guess.tolist())
x, v = x.detach(), v.detach()
u, s, w = torch.svd(torch.cov(x.T))
print(*torch.cross(x, v, dim=1).sum(0).tolist(), *s.tolist(), torch.det(u @ w.T).item())
print(*torch.bincount(torch.bucketize(x.norm(dim=1), torch.tensor([1.0, 2.0])), minlength=3).tolist())

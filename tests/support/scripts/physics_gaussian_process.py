"""Fitting a Gaussian process to a decaying signal by its marginal likelihood."""

import math

import torch

torch.manual_seed(13)
torch.set_default_dtype(torch.double)
t = torch.linspace(0, 4, 15).unsqueeze(-1)
y = torch.exp(-t / 2) * torch.cos(3 * t) + 0.05 * torch.randn_like(t)
raw = torch.zeros(3, requires_grad=True)
optimizer = torch.optim.Adam([raw], lr=0.1)


def kernel(a, b):
    return raw[0].exp() * torch.exp(-0.5 * (a - b.T) ** 2 / raw[1].exp() ** 2)


for _ in range(12):
    factor = torch.linalg.cholesky(kernel(t, t) + (raw[2].exp() / 10) * torch.eye(len(t)))
    weights = torch.cholesky_solve(y, factor)
    loss = 0.5 * (y.T @ weights).squeeze() + factor.diagonal().log().sum() + len(t) / 2 * math.log(2 * math.pi)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
with torch.no_grad():
    new = torch.tensor([[0.5], [4.5]])
    reach = torch.linalg.solve_triangular(factor, kernel(t, new), upper=False)
    print(*(kernel(new, t) @ weights).ravel().tolist(), *torch.diag(kernel(new, new) - reach.T @ reach).tolist())
    print(torch.trapezoid(y.ravel(), t.ravel()).item())

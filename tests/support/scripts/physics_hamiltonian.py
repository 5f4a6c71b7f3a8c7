"""A Hamiltonian network for a pendulum, written with torch.func."""

import torch
from torch import nn
from torch.func import functional_call, grad, hessian, vmap

torch.manual_seed(12)
network = nn.Sequential(nn.Linear(2, 8), nn.Softplus(), nn.Linear(8, 1, bias=False))
parameters = dict(network.named_parameters())
symplectic = torch.tensor([[0.0, 1.0], [-1.0, 0.0]])


def energy(parameters, state):
    return functional_call(network, parameters, (state,)).squeeze()


optimizer = torch.optim.Adam(network.parameters(), 0.02)
for _ in range(10):
    states = torch.empty(6, 2).uniform_(-2, 2)
    true = torch.column_stack((states[:, 1], -torch.sin(states[:, 0])))
    predicted = torch.einsum(
        "ij,bj->bi", symplectic, vmap(grad(energy, argnums=1), in_dims=(None, 0))(parameters, states)
    )
    loss = (predicted - true).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
print(*torch.linalg.eigvalsh(hessian(energy, argnums=1)(parameters, torch.zeros(2))).tolist())

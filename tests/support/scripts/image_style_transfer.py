"""Neural style: optimising the picture itself with L-BFGS."""

import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim

torch.manual_seed(3)
torch.set_default_device("cpu")
torch.set_default_dtype(torch.float64)
features = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4, affine=True), nn.Tanh())
features.requires_grad_(False)


def gram(x):
    a, b, c, d = x.size()
    rows = x.view(a * b, c * d)
    return torch.mm(rows, rows.t()).div(a * b * c * d)


content, style = torch.rand(1, 3, 8, 8), torch.rand(1, 3, 8, 8) ** 3
picture = content.clone().requires_grad_(True)
optimizer = optim.LBFGS([picture], max_iter=4, line_search_fn="strong_wolfe")


def closure():
    optimizer.zero_grad()
    found = features(picture)
    loss = F.mse_loss(found, features(content)) + 1000 * F.mse_loss(gram(found), gram(features(style)))
    loss = loss + 0.01 * torch.diff(picture, dim=-1).square().mean()
    loss.backward()
    return loss


for _ in range(4):
    print(optimizer.step(closure).item())

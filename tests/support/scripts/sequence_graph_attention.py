"""Attention over the edges of a graph, with a softmax for each node, and nearest neighbours afterwards."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(8)
x, labels = torch.randn(12, 5), torch.randint(3, (12,))
source, target = torch.argwhere(torch.cdist(x, x) < 3).T
training = torch.isin(torch.arange(12), torch.tensor([0, 2, 3, 5, 7, 8, 11]))
project, score = nn.Linear(5, 3), nn.Linear(6, 1)
optimizer = torch.optim.Adam([*project.parameters(), *score.parameters()], lr=0.05, weight_decay=5e-4)
for _ in range(10):
    h = project(F.dropout(x, 0.2))
    edges = F.leaky_relu(score(torch.cat([h[source], h[target]], 1)).squeeze(-1), 0.2)
    largest = edges.new_zeros(12).scatter_reduce(0, target, edges.detach(), "amax", include_self=False)
    weights = (edges - largest[target]).exp()
    weights = weights / torch.zeros(12).index_add_(0, target, weights)[target]
    out = torch.zeros_like(h).index_put_((target,), weights[:, None] * h[source], accumulate=True)
    loss = F.nll_loss(out.log_softmax(1)[training], labels[training])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
print(*torch.cdist(out, out, p=1).topk(2, largest=False).indices[:, 1].tolist())

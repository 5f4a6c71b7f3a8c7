"""A decoder with RMS norms, rotary positions and grouped queries; then nucleus sampling."""

import torch
import torch.nn as nn
from torch.nn import functional as F

torch.manual_seed(6)
torch.use_deterministic_algorithms(True)
dtype = "bfloat16" if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else "float32"
dtype = {"float32": torch.float32, "bfloat16": torch.bfloat16}[dtype]


def rotated(x):
    angles = torch.outer(torch.arange(x.size(2), dtype=dtype), 1.0 / 100 ** (torch.arange(0, 4, 2).float() / 4))
    angles = torch.cat((angles, angles), dim=-1)
    first, second = x.chunk(2, dim=-1)
    return x * angles.cos() + torch.cat((-second, first), dim=-1) * angles.sin()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict(
            {
                "words": nn.Embedding(11, 16),
                "norm": nn.RMSNorm(16),
                "qkv": nn.Linear(16, 32, bias=False),
                "gate": nn.Linear(16, 32),
            }
        )
        self.head = nn.Linear(16, 11, bias=False)
        self.head.weight = self.parts.words.weight

    def forward(self, tokens):
        x = self.parts.words(tokens)
        q, k, v = (
            part.unflatten(-1, (-1, 4)).transpose(1, 2)
            for part in self.parts.qkv(self.parts.norm(x)).split([16, 8, 8], -1)
        )
        x = x + F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True).transpose(
            1, 2
        ).flatten(2)
        return self.head(x + F.glu(self.parts.gate(x)))


model, text = Model(), torch.randint(11, (200,))
groups = [
    {"params": [p for p in model.parameters() if (p.dim() >= 2) == is_matrix], "weight_decay": 0.1 * is_matrix}
    for is_matrix in (True, False)
]
optimizer = torch.optim.AdamW(groups, lr=1e-2)
for _ in range(10):
    rows = torch.stack([text[start : start + 7] for start in torch.randint(len(text) - 7, (4,))])
    loss = F.cross_entropy(model(rows[:, :-1]).view(-1, 11), rows[:, 1:].contiguous().view(-1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    print(loss.item())
tokens = torch.zeros((1, 1), dtype=torch.long)
with torch.inference_mode():
    for _ in range(6):
        chances, order = torch.sort(torch.softmax(model(tokens)[:, -1] / 8, dim=-1), dim=-1, descending=True)
        chances[torch.cumsum(chances, dim=-1) - chances > 0.9] = 0.0
        chances.div_(chances.sum(dim=-1, keepdim=True))
        tokens = torch.cat((tokens, torch.gather(order, -1, torch.multinomial(chances, num_samples=1))), dim=1)
print(*tokens[0].tolist())

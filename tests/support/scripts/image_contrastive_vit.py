"""A vision transformer on unfolded patches, with a contrastive loss and a distilled student."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(4)


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.token = nn.Linear(16, 8), nn.Parameter(torch.zeros(1, 1, 8))
        self.places = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 5, 8), std=0.02))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True, norm_first=True)

    def forward(self, x):
        patches = x.unfold(2, 4, 4).unfold(3, 4, 4).reshape(len(x), -1, 16)
        return self.block(torch.cat([self.token.expand(len(x), -1, -1), self.embed(patches)], 1) + self.places)[:, 0]


student = ViT()
teacher = copy.deepcopy(student).requires_grad_(False)
optimizer = torch.optim.AdamW(student.parameters(), 1e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 4)
for _ in range(12):
    images = torch.randn(6, 1, 8, 8)
    views = torch.cat([images, images + 0.1 * torch.randn_like(images)])
    z = student(views)
    similarity = F.cosine_similarity(z[:, None, :], z[None, :, :], dim=-1)
    same = torch.eye(len(z), dtype=torch.bool)
    similarity.masked_fill_(same, -9e15)
    loss = (torch.logsumexp(similarity / 0.5, dim=-1) - similarity[same.roll(6, 0)] / 0.5).mean()
    loss += nn.KLDivLoss(reduction="batchmean")(z.log_softmax(-1), teacher(views).softmax(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    with torch.no_grad():
        for mean, new in zip(teacher.parameters(), student.parameters()):
            mean.data.mul_(0.9).add_(new.data, alpha=0.1)
    print(loss.item())

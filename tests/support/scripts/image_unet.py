"""Segmenting blobs with a small U-Net and a Dice loss."""

import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.PReLU(4))
        self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.head = nn.Conv2d(8, 1, kernel_size=1)

    def forward(self, x):
        skip = self.down(x)
        x = self.up(self.middle(skip))
        x = F.pad(x, [0, skip.size(3) - x.size(3), 0, skip.size(2) - x.size(2)])
        return self.head(torch.cat([skip, x], dim=1))


model = UNet().to(memory_format=torch.channels_last)
optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-3, momentum=0.9, foreach=True)
scaler = torch.cuda.amp.GradScaler(enabled=False)
for step in range(12):
    images = F.interpolate(torch.randn(4, 1, 3, 3), size=(9, 9), mode="bicubic")
    masks = (images > 0).float()
    with torch.autocast("cpu", enabled=False):
        logits = model(images.to(dtype=torch.float32, memory_format=torch.channels_last))
        overlap = 2 * (logits.sigmoid() * masks).sum(dim=(-1, -2, -3))
        dice = (overlap + 1e-6) / (logits.sigmoid().sum(dim=(-1, -2, -3)) + masks.sum(dim=(-1, -2, -3)) + 1e-6)
        loss = F.binary_cross_entropy_with_logits(logits, masks) + 1 - dice.mean()
    optimizer.zero_grad(set_to_none=True)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    print(step, loss.item())

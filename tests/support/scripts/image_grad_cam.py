"""Grad-CAM, a saliency map and an adversarial step."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(2)
model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU6(), nn.AdaptiveMaxPool2d(2), nn.Flatten(), nn.Linear(20, 4)).eval()
seen = {}
layer = model.get_submodule("1")
layer.register_forward_hook(lambda module, args, output: seen.update(maps=output.detach()))
layer.register_full_backward_hook(lambda module, into, out: seen.update(slopes=out[0]))
for _ in range(8):
    image = torch.rand(1, 3, 9, 9, requires_grad=True)
    scores = model(image)
    model.zero_grad()
    scores[0, scores.argmax()].backward()
    cam = torch.relu(torch.sum(seen["slopes"].mean(dim=[2, 3], keepdim=True) * seen["maps"], dim=1, keepdim=True))
    cam = F.interpolate(cam, image.shape[2:], mode="bilinear", align_corners=False).squeeze()
    saliency, _ = torch.max(image.grad.data.abs(), dim=1)
    fooled = torch.clamp(image + 0.1 * image.grad.sign(), 0, 1)
    print(cam.sum().item(), torch.quantile(saliency, 0.9).item(), F.softmax(model(fooled), dim=1).max().item())

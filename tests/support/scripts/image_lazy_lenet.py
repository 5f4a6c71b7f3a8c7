"""A LeNet of lazy layers, on transformed images, with a one-cycle schedule."""

import torch
import torchvision
from torch import nn
from torchvision import transforms

torch.manual_seed(1)
pipeline = transforms.Compose(
    [
        transforms.Resize(12),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.5,), (0.5,)),
    ]
)
data = torchvision.datasets.FakeData(48, (1, 16, 16), 3, transform=pipeline)
loader = torch.utils.data.DataLoader(data, batch_size=8, shuffle=True)
net = nn.Sequential(
    nn.LazyConv2d(4, kernel_size=3),
    nn.LazyBatchNorm2d(),
    nn.Sigmoid(),
    nn.AvgPool2d(2, 2),
    nn.Flatten(),
    nn.LazyLinear(3),
)
net(next(iter(loader))[0])
net.apply(lambda layer: type(layer) in (nn.Linear, nn.Conv2d) and nn.init.xavier_uniform_(layer.weight))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, epochs=2, steps_per_epoch=len(loader))
for epoch in range(2):
    for x, y in loader:
        loss = nn.functional.cross_entropy(net(x), y, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        print(epoch, loss.item(), schedule.get_last_lr()[0])
print(torchvision.utils.make_grid(x, nrow=4, normalize=True).mean().item())

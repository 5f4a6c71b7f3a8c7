"""A one-dimensional convolutional autoencoder and an LSTM cell that forecast a wave."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(7)
wave = torch.from_numpy(np.sin(np.arange(120) / 4)).float()
spread, centre = torch.std_mean(wave)
windows = ((wave - centre) / spread).unfold(0, 13, 3)
smooth = nn.Sequential(
    nn.Conv1d(1, 3, 3, padding="same"), nn.Hardtanh(), nn.AvgPool1d(2), nn.ConvTranspose1d(3, 1, 2, stride=2)
)
cell, head = nn.LSTMCell(1, 6), nn.Linear(6, 1)
optimizer = torch.optim.Adagrad([*smooth.parameters(), *cell.parameters(), *head.parameters()], lr=0.05)
for _ in range(10):
    batch = windows[torch.randperm(len(windows))[:8]]
    state = torch.zeros(8, 6), torch.zeros(8, 6)
    for value in smooth(batch[:, None, :-1])[:, 0, -3:].split(1, dim=1):
        state = cell(value, state)
    loss = nn.SmoothL1Loss()(head(state[0]).ravel(), batch[:, -1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())

"""Reversing sequences with nn.Transformer, and decoding greedily."""

import math

import torch
from torch import nn

torch.manual_seed(5)
PAD = 0


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 8, padding_idx=PAD)
        self.transformer = nn.Transformer(8, 2, 1, 1, 16, dropout=0.1)
        self.generator = nn.Linear(8, 9)
        angles = torch.arange(10).unsqueeze(1) * torch.exp(torch.arange(0, 8, 2) * (-math.log(10000.0) / 8))
        places = torch.zeros(10, 1, 8)
        places[:, 0, 0::2], places[:, 0, 1::2] = torch.sin(angles), torch.cos(angles)
        self.register_buffer("places", places)

    def embed(self, tokens):
        return self.embedding(tokens) * math.sqrt(8) + self.places[: tokens.size(0)]

    def forward(self, source, target):
        mask, padding = self.transformer.generate_square_subsequent_mask(len(target)), (source == PAD).transpose(0, 1)
        states = self.transformer(
            self.embed(source),
            self.embed(target),
            tgt_mask=mask,
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return self.generator(states)


model = Translator()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, betas=(0.9, 0.98), eps=1e-9)
warm = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3)
schedule = torch.optim.lr_scheduler.SequentialLR(
    optimizer, [warm, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)], [3]
)
for _ in range(10):
    source = torch.randint(1, 9, (5, 4))
    source[-1, :2] = PAD
    target = source.flip(0)
    logits = model(source, target[:-1])
    loss = nn.CrossEntropyLoss(ignore_index=PAD)(logits.reshape(-1, logits.shape[-1]), target[1:].reshape(-1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    print(loss.item())
model.eval()
words = torch.ones(1, 1).fill_(1).type(torch.long)
for _ in range(4):
    word = model(source[:, :1], words)[-1].argmax().item()
    words = torch.cat([words, torch.ones(1, 1).type_as(source.data).fill_(word)], dim=0)
print(*words.flatten().tolist())

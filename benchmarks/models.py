"""Training steps of the models that tutorials train, at their published sizes and at a neighbouring size each."""

from __future__ import annotations

import itertools
from typing import Any

from workloads import DEVICE, Step, classifier, training_step, workload


def mnist_cnn(torch: Any, first: int, second: int, batch: int) -> Step:
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(1, first, 3), nn.ReLU(), nn.Conv2d(first, second, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)),
        *(nn.Flatten(), nn.Linear(144 * second, 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 10)),
    )
    return classifier(torch, model, torch.randn(batch, 1, 28, 28), 10)


def small_cnn(torch: Any, first: int, second: int, kernel: int, batch: int) -> Step:
    nn, side = torch.nn, ((29 - kernel) // 2 + 1 - kernel) // 2
    model = nn.Sequential(
        *(nn.Conv2d(1, first, kernel), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(first, second, kernel), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(second * side**2, 50), nn.ReLU(), nn.Linear(50, 10)),
    )
    return classifier(torch, model, torch.randn(batch, 1, 28, 28), 10)


def normalized(nn: Any, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def image_classifier(torch: Any, layers: list[Any], channels: int, side: int, batch: int) -> Step:
    nn = torch.nn
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    x, y = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
    return training_step(model, nn.CrossEntropyLoss(), optimizer, x, y)


def resnet(torch: Any, width: int, blocks: int, side: int, batch: int) -> Step:
    nn = torch.nn

    class Block(torch.nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            stride = outputs // inputs
            self.first, self.second = normalized(nn, inputs, outputs, 3, stride), normalized(nn, outputs, outputs, 3)
            self.shortcut = nn.Identity() if stride == 1 else normalized(nn, inputs, outputs, 1, stride)
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x: Any) -> Any:
            out = self.second(self.relu(self.first(x)))
            out += self.shortcut(x)
            return self.relu(out)

    widths = [width, *(width * factor for factor in (1, 2, 4) for _ in range(blocks))]
    layers = [normalized(nn, 3, width, 3), nn.ReLU(), *itertools.starmap(Block, itertools.pairwise(widths))]
    return image_classifier(torch, layers, 4 * width, side, batch)


def separable(torch: Any, widths: tuple[int, ...], side: int, batch: int) -> Step:
    nn = torch.nn
    layers = [normalized(nn, 3, widths[0], 3), nn.ReLU()]
    for at, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        depthwise = normalized(nn, inputs, inputs, 3, 1 + at % 2, groups=inputs)
        layers += depthwise, nn.ReLU(), normalized(nn, inputs, outputs, 1), nn.ReLU()
    return image_classifier(torch, layers, widths[-1], side, batch)


def dcgan_generator(torch: Any, width: int, colours: int, batch: int) -> Step:
    nn = torch.nn
    layers = [nn.ConvTranspose2d(100, 4 * width, 4, bias=False), nn.BatchNorm2d(4 * width), nn.ReLU(True)]
    for inputs in (4 * width, 2 * width):
        layers += (
            nn.ConvTranspose2d(inputs, inputs // 2, 4, 2, 1, bias=False),
            nn.BatchNorm2d(inputs // 2),
            nn.ReLU(True),
        )
    model = nn.Sequential(*layers, nn.ConvTranspose2d(width, colours, 4, 2, 1, bias=False), nn.Tanh())
    optimizer = torch.optim.Adam(model.parameters(), 2e-4, (0.5, 0.999))
    return training_step(
        model, nn.MSELoss(), optimizer, torch.randn(batch, 100, 1, 1), torch.rand(batch, colours, 32, 32)
    )


def text_cnn(torch: Any, width: int, filters: int, words: int, batch: int) -> Step:
    nn = torch.nn

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed, self.head = nn.Embedding(5000, width), nn.Linear(3 * filters, 2)
            self.phrases = nn.ModuleList(nn.Conv2d(1, filters, (length, width)) for length in (3, 4, 5))

        def forward(self, text: Any) -> Any:
            page = self.embed(text).unsqueeze(1)
            found = [phrase(page).relu().squeeze(3) for phrase in self.phrases]
            return self.head(torch.cat([nn.functional.max_pool1d(one, one.size(2)).squeeze(2) for one in found], 1))

    model, x, y = Model(), torch.randint(5000, (batch, words)), torch.randint(2, (batch,))
    return training_step(model, nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters(), 1e-4), x, y)


def autoencoder(torch: Any, hidden: int, latent: int, batch: int) -> Step:
    nn, pixels = torch.nn, torch.rand(batch, 784)
    widths = (784, hidden, latent, hidden, 784)
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*layers[:-1], nn.Sigmoid())
    return training_step(model, nn.BCELoss(), torch.optim.Adam(model.parameters()), pixels, pixels)


def gpt(torch: Any, layers: int, width: int, tokens: int, batch: int, dropout: float) -> Step:
    nn, heads, characters = torch.nn, 4, 65

    class Block(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.mix = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
            wide = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            self.mlp = nn.Sequential(nn.LayerNorm(width), *wide, nn.Dropout(dropout))

        def forward(self, x: Any) -> Any:
            parts = [part.view(batch, tokens, heads, -1).transpose(1, 2) for part in self.attend(x).split(width, 2)]
            attended = nn.functional.scaled_dot_product_attention(*parts, dropout_p=dropout, is_causal=True)
            x = x + self.mix(attended.transpose(1, 2).contiguous().view(batch, tokens, width))
            return x + self.mlp(x)

    class GPT(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.characters, self.places = nn.Embedding(characters, width), nn.Embedding(tokens, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)), nn.LayerNorm(width))
            self.head = nn.Linear(width, characters)

        def forward(self, text: Any) -> Any:
            x = self.characters(text) + self.places(torch.arange(tokens, device=DEVICE))
            return self.head(self.blocks(x)).view(-1, characters)

    model, (x, y) = GPT(), torch.randint(characters, (2, batch, tokens))
    return training_step(model, nn.CrossEntropyLoss(), torch.optim.AdamW(model.parameters()), x, y.reshape(-1))


def word_lstm(torch: Any, width: int, words: int, steps: int, batch: int) -> Step:
    nn = torch.nn

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder, self.drop = nn.Embedding(words, width), nn.Dropout(0.2)
            self.lstm, self.decoder = nn.LSTM(width, width, 2, dropout=0.2), nn.Linear(width, words)

        def forward(self, text: Any) -> Any:
            output, _ = self.lstm(self.drop(self.encoder(text)))
            return self.decoder(self.drop(output)).view(-1, words).log_softmax(1)

    model, (x, y) = Model(), torch.randint(words, (2, steps, batch))
    return training_step(model, nn.NLLLoss(), torch.optim.SGD(model.parameters(), 1.0), x, y.reshape(-1))


MODELS = [
    workload("MNIST CNN, 32 and 64 channels, batch 64", mnist_cnn, first=32, second=64, batch=64),
    workload("MNIST CNN, 24 and 40 channels, batch 100", mnist_cnn, first=24, second=40, batch=100),
    workload("ResNet-14, 16 to 64 channels, 32x32, batch 64", resnet, width=16, blocks=2, side=32, batch=64),
    workload("ResNet-8, 24 to 96 channels, 28x28, batch 50", resnet, width=24, blocks=1, side=28, batch=50),
    workload("ResNet-14, 128 to 512 channels, 8x8, batch 32", resnet, width=128, blocks=2, side=8, batch=32),
    workload("Separable, 32 to 256 channels, batch 64", separable, widths=(32, 64, 128, 128, 256), side=32, batch=64),
    workload("Separable, 24 to 96 channels, batch 40", separable, widths=(24, 48, 72, 96), side=28, batch=40),
    workload("DCGAN generator, width 64, batch 64", dcgan_generator, width=64, colours=3, batch=64),
    workload("DCGAN generator, width 24, batch 100", dcgan_generator, width=24, colours=1, batch=100),
    workload("Small CNN, 12 and 20 channels, batch 64", small_cnn, first=12, second=20, kernel=5, batch=64),
    workload("Small CNN, 8 and 16 channels, batch 100", small_cnn, first=8, second=16, kernel=3, batch=100),
    workload("Text CNN, 100 filters, 100 wide, batch 50", text_cnn, width=100, filters=100, words=40, batch=50),
    workload("Autoencoder 784-400-20, batch 128", autoencoder, hidden=400, latent=20, batch=128),
    workload("Autoencoder 784-256-32, batch 100", autoencoder, hidden=256, latent=32, batch=100),
    workload("GPT, 4 layers of 128, 64 tokens, batch 12", gpt, layers=4, width=128, tokens=64, batch=12, dropout=0.0),
    workload("GPT, 3 layers of 96, 48 tokens, dropout", gpt, layers=3, width=96, tokens=48, batch=32, dropout=0.1),
    workload("Word LSTM, 2 layers of 200, 10,000 words", word_lstm, width=200, words=10_000, steps=35, batch=20),
    workload("Word LSTM, 2 layers of 128, 5,000 words", word_lstm, width=128, words=5000, steps=30, batch=32),
]

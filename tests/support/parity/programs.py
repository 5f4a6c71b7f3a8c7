"""Small whole programs, written as PyTorch users write them, as cases for compare.py.

Each builds a model, trains it briefly on data that it makes, and returns its losses and some final
parameters or predictions. They rely on seeded uniform, normal and integer draws, default initialisation
and shuffling, but never on the values that dropout, multinomial or a distribution draws.
"""

import math
import os
import tempfile

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.distributions import Categorical
from torch.utils.data import DataLoader, Dataset, TensorDataset, random_split

RTOL = 2e-3
ATOL = 2e-4

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

TEXT = "the rain ran down the drain and the train ran in the rain. " * 4
CHARS = sorted(set(TEXT))


def encode(text):
    return torch.tensor([CHARS.index(c) for c in text], dtype=torch.long)


def case_linear_regression_by_hand():
    torch.manual_seed(1)
    x = torch.rand(50, 3) * 4 - 2
    y = x @ torch.tensor([[1.5], [-2.0], [0.5]]) + 0.7 + 0.05 * torch.randn(50, 1)
    w = torch.randn(3, 1, requires_grad=True)
    b = torch.zeros(1, requires_grad=True)

    losses = []
    for _ in range(30):
        loss = (x.mm(w) + b - y).pow(2).mean()
        loss.backward()
        with torch.no_grad():
            w -= 0.05 * w.grad
        b.data -= 0.05 * b.grad.data
        w.grad.zero_()
        b.grad = None
        losses.append(loss.item())
    return {"losses": losses, "w": w, "b": b, "leaf": w.is_leaf, "log": f"first weight {w[0, 0]:.1f}"}


def case_logistic_regression_with_loader():
    class Patients(Dataset):
        def __init__(self, n):
            rng = np.random.default_rng(0)
            self.x = rng.normal(size=(n, 4)).astype(np.float32)
            self.y = (self.x @ [1.0, -2.0, 0.5, 0.0] + rng.normal(size=n) > 0.8).astype(int)

        def __len__(self):
            return len(self.x)

        def __getitem__(self, i):
            return self.x[i], int(self.y[i])

    train_set, test_set = random_split(Patients(90), [70, 20], generator=torch.Generator().manual_seed(7))
    train_loader = DataLoader(dataset=train_set, batch_size=16, shuffle=True, num_workers=0)
    test_loader = DataLoader(dataset=test_set, batch_size=8)
    model = nn.Linear(in_features=4, out_features=1).to(device)
    criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor([2.0], device=device))
    optimizer = optim.SGD(params=model.parameters(), lr=0.3)

    losses = []
    for _ in range(5):
        total = 0
        for x, y in train_loader:
            x, y = x.to(device), y.to(device)
            loss = criterion(model(x).squeeze(1), y.float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * x.size(0)
        losses.append(total / len(train_loader.dataset))

    correct = 0
    with torch.inference_mode():
        for x, y in test_loader:
            predicted = torch.round(torch.sigmoid(model(x.to(device)))).squeeze().cpu()
            correct += torch.eq(predicted, y).sum().item()
    return {"losses": losses, "correct": correct, "batches": len(train_loader), "state": model.state_dict()}


def case_mlp_with_batchnorm_and_scheduler():
    radius = torch.linspace(0.2, 1, 32)
    angles = [3 * radius + 2 * torch.pi * arm / 3 + 0.1 * torch.randn(32) for arm in range(3)]
    x = torch.cat([torch.stack((radius * a.sin(), radius * a.cos()), dim=1) for a in angles])
    y = torch.arange(96) // 32
    model = nn.Sequential(
        nn.Linear(2, 16, bias=False),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Linear(16, 16, bias=False),
        nn.BatchNorm1d(16, momentum=0.3),
        nn.Tanh(),
        nn.Linear(16, 3),
    )
    criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
    optimizer = optim.Adam(model.parameters(), lr=0.02, weight_decay=1e-3)
    scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)

    losses, rates = [], []
    for _ in range(6):
        model.train()
        for batch in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            loss = criterion(model(x[batch]), y[batch])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        scheduler.step()
        rates.append(scheduler.get_last_lr()[0])

    model.eval()
    with torch.no_grad():
        logits = model(x)
    accuracy = (logits.argmax(dim=1) == y).float().mean()
    return {"losses": losses, "rates": rates, "logits": logits[::12], "accuracy": accuracy, "bn": model[4].state_dict()}


def case_cnn_with_pooling():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv1 = nn.Conv2d(1, 4, kernel_size=3, padding=1)
            self.conv2 = nn.Conv2d(4, 6, 3, 1)
            self.pool = nn.MaxPool2d(kernel_size=2, stride=2)
            self.drop = nn.Dropout2d(p=0.0)
            self.fc = nn.Linear(6 * 2 * 2, 3)

        def forward(self, x):
            x = self.pool(F.relu(self.conv1(x)))
            x = F.relu(F.max_pool2d(self.drop(self.conv2(x)), 2))
            return F.log_softmax(self.fc(x.view(x.size(0), -1)), dim=1)

    labels = torch.randint(0, 3, (36,))
    images = 0.3 * torch.randn(36, 1, 12, 12)
    for image, label in zip(images, labels):
        at = torch.randint(1, 11, (1,)).item()
        if label == 0:
            image[0, at, :] += 2
        elif label == 1:
            image[0, :, at] += 2
        else:
            image[0] += 2 * torch.eye(12)

    model = Net().to(device)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for _ in range(4):
        for data, target in DataLoader(TensorDataset(images, labels), batch_size=10, shuffle=True, drop_last=True):
            optimizer.zero_grad()
            loss = F.nll_loss(model(data.to(device)), target.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())

    model.eval()
    output = model(images.to(device)).cpu()
    best, predicted = torch.max(output.data, 1)
    correct = predicted.eq(labels.view_as(predicted)).sum().item()
    return {"losses": losses, "best": best, "correct": correct, "kernel": model.conv1.weight, "printed": str(model)}


def case_gan_on_a_ring():
    def init(module):
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
            module.bias.data.fill_(0.01)

    G = nn.Sequential(nn.Linear(3, 16), nn.ReLU(True), nn.Linear(16, 2), nn.Tanh()).apply(init)
    D = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2, inplace=True), nn.Linear(16, 1), nn.Sigmoid()).apply(init)
    opt_g = optim.Adam(G.parameters(), lr=5e-3, betas=(0.5, 0.999))
    opt_d = optim.RMSprop(D.parameters(), lr=5e-3, alpha=0.9)
    bce = nn.BCELoss()

    history = []
    for _ in range(15):
        angle = 2 * math.pi * torch.rand(24, 1)
        real = 0.8 * torch.cat([torch.cos(angle), torch.sin(angle)], 1)
        fake = G(torch.randn(24, 3))

        D.zero_grad()
        label = torch.full((24,), 0.9)
        loss_real = bce(D(real).view(-1), label)
        loss_real.backward()
        label.fill_(0)
        loss_fake = bce(D(fake.detach()).view(-1), label)
        loss_fake.backward()
        opt_d.step()

        G.zero_grad()
        loss_g = -torch.mean(torch.log(D(fake)))
        loss_g.backward()
        opt_g.step()
        history.append(((loss_real + loss_fake).item(), loss_g.item()))
    return {"history": history, "samples": G(torch.randn(5, 3)).detach().numpy()}


def case_char_rnn_with_truncated_backprop():
    class CharRNN(nn.Module):
        def __init__(self, vocab, hidden):
            super().__init__()
            self.vocab = vocab
            self.rnn = nn.RNN(input_size=vocab, hidden_size=hidden, num_layers=2)
            self.head = nn.Linear(hidden, vocab)

        def forward(self, tokens, h=None):
            out, h = self.rnn(F.one_hot(tokens, num_classes=self.vocab).float(), h)
            return self.head(out), h

    data = encode(TEXT).view(4, -1).t().contiguous()
    model = CharRNN(len(CHARS), 16)
    losses = []
    for _ in range(3):
        h = next(model.parameters()).new_zeros(2, 4, 16)
        for i in range(0, data.size(0) - 1, 10):
            targets = data[i + 1 : i + 11]
            logits, h = model(data[i : i + len(targets)], h.detach())
            loss = F.cross_entropy(logits.view(-1, len(CHARS)), targets.reshape(-1))
            model.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-0.5)
            losses.append(loss.item())

    with torch.no_grad():
        logits, state = model(encode("the r").unsqueeze(1))
        probs = logits[-1].squeeze().div(0.8).softmax(-1)
        sampled = CHARS[torch.multinomial(probs, 1)[0]]
    return {"losses": losses, "state": state, "probs": probs, "sampled_a_char": sampled in TEXT}


def case_lstm_forecast():
    class Forecaster(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(1, 12, num_layers=2, batch_first=True)
            self.out = nn.Linear(12, 1)

        def forward(self, x):
            h0 = torch.zeros(2, x.size(0), 12).to(x.device)
            output, _ = self.lstm(x, (h0, torch.zeros_like(h0)))
            return self.out(output[:, -1, :])

    steps = np.arange(60)
    series = np.sin(0.4 * steps) + 0.3 * np.cos(0.13 * steps)
    windows = np.array([series[i : i + 9] for i in range(50)])
    x = torch.from_numpy(windows[:, :-1]).float().unsqueeze(-1).to(device)
    y = torch.FloatTensor(windows[:, -1:]).to(device)
    model = Forecaster().to(device)
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=20, eta_min=1e-3)

    losses = []
    for _ in range(20):
        loss = nn.MSELoss()(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(float(loss.detach()))

    window, forecast = x[-1:].clone(), []
    with torch.no_grad():
        for _ in range(5):
            value = model(window)
            window = torch.roll(window, -1, 1)
            window[:, -1] = value
            forecast.append(value.item())
    return {"losses": losses, "forecast": forecast, "shapes": {k: v.shape for k, v in model.named_parameters()}}


def case_small_gpt():
    context, width, heads = 8, 16, 2

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv = nn.Linear(width, 3 * width, bias=False)
            self.mix = nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 32), nn.GELU(), nn.Linear(32, width), nn.Dropout(0.0))
            self.register_buffer("future", torch.triu(torch.ones(context, context), diagonal=1), persistent=False)

        def forward(self, x):
            B, T, C = x.shape
            q, k, v = (t.view(B, T, heads, -1).transpose(1, 2) for t in self.qkv(self.norm1(x)).split(C, dim=2))
            scores = q @ k.transpose(-2, -1) * k.shape[-1] ** -0.5
            scores.masked_fill_(self.future.bool()[:T, :T], -torch.inf)
            attended = torch.softmax(scores, dim=-1) @ v
            x = x + self.mix(attended.transpose(1, 2).contiguous().view(B, T, C))
            return x + self.mlp(self.norm2(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.ModuleDict(
                {"token": nn.Embedding(len(CHARS), width), "place": nn.Embedding(context, width)}
            )
            self.blocks = nn.ModuleList([Block() for _ in range(2)])
            self.norm = nn.LayerNorm(width)
            self.head = nn.Linear(width, len(CHARS), bias=False)
            self.head.weight = self.embed["token"].weight
            for table in self.embed.values():
                nn.init.normal_(table.weight, mean=0.0, std=0.2)

        def forward(self, tokens):
            x = self.embed.token(tokens) + self.embed.place(torch.arange(tokens.size(1), device=tokens.device))
            for block in self.blocks:
                x = block(x)
            return self.head(self.norm(x))

    @torch.no_grad()
    def next_char_probs(prompt):
        logits = model(encode(prompt)[None, -context:].to(device))[:, -1, :]
        logits[logits < torch.topk(logits, 3).values[:, [-1]]] = float("-inf")
        return F.softmax(logits, dim=-1)

    data = encode(TEXT)
    model = GPT().to(device)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = optim.AdamW(groups, betas=(0.9, 0.95))

    losses, norms = [], []
    for step in range(12):
        for group in optimizer.param_groups:
            group["lr"] = 5e-3 * min(1.0, (step + 1) / 4)
        starts = torch.randint(len(data) - context, (6,))
        batch = torch.stack([data[i : i + context + 1] for i in starts]).to(device)
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0))
        optimizer.step()
        losses.append(loss.item())
    return {
        "losses": losses,
        "norms": norms,
        "probs": next_char_probs("down the dr"),
        "size": sum(p.numel() for p in model.parameters()),
        "keys": list(model.state_dict()),
    }


def case_pinn_for_heat_flow():
    def derivative(u, x):
        return torch.autograd.grad(u, x, grad_outputs=torch.ones_like(u), create_graph=True)[0]

    net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1))
    log_diffusivity = nn.Parameter(torch.tensor(-1.0))
    optimizer = optim.Adam([*net.parameters(), log_diffusivity], lr=0.01)
    grid = torch.meshgrid(torch.linspace(0, 1, 7), torch.linspace(0, 0.5, 5), indexing="ij")
    x, t = (axis.reshape(-1, 1).requires_grad_(True) for axis in grid)
    known = torch.rand(20, 2) * torch.tensor([1.0, 0.5])
    measured = torch.sin(np.pi * known[:, :1]) * torch.exp(-0.2 * np.pi**2 * known[:, 1:])

    losses = []
    for _ in range(25):
        optimizer.zero_grad()
        u = net(torch.cat([x, t], dim=1))
        residual = derivative(u, t) - log_diffusivity.exp() * derivative(derivative(u, x), x)
        physics, fit = torch.mean(residual**2), F.mse_loss(net(known), measured)
        (physics + 5 * fit).backward()
        optimizer.step()
        losses.append([physics.item(), fit.item()])
    return {"losses": losses, "residual": residual[::5], "log_diffusivity": log_diffusivity}


def case_custom_functions():
    class Huber(torch.autograd.Function):
        @staticmethod
        def forward(ctx, prediction, target, delta):
            error = prediction - target
            ctx.save_for_backward(error)
            ctx.delta = delta
            return torch.where(error.abs() < delta, 0.5 * error**2, delta * (error.abs() - 0.5 * delta))

        @staticmethod
        def backward(ctx, grad_output):
            (error,) = ctx.saved_tensors
            grad = grad_output * error.clamp(min=-ctx.delta, max=ctx.delta)
            return grad, -grad if ctx.needs_input_grad[1] else None, None

    class Binarise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sign()

        @staticmethod
        def backward(ctx, grad_output):
            grad = grad_output.clone()
            grad[ctx.saved_tensors[0].abs() > 1] = 0
            return grad

    x = torch.randn(30, 4)
    y = x[:, :1] - 2 * x[:, 2:3]
    y[::10] += 8
    first, second = nn.Linear(4, 10), nn.Linear(10, 1)
    optimizer = optim.SGD(list(first.parameters()) + list(second.parameters()), lr=0.05, momentum=0.8, nesterov=True)

    losses = []
    for _ in range(15):
        loss = Huber.apply(second(Binarise.apply(first(x))), y, 1.5).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"losses": losses, "weight": first.weight, "grad": first.weight.grad}


def case_clipped_policy_gradient():
    actor = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 3))
    critic = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 1))
    optimizer = optim.Adam(
        [{"params": actor.parameters()}, {"params": critic.parameters(), "lr": 0.02}], 0.01, eps=1e-5
    )

    # One recorded episode of a player who acts at random.
    states, actions = torch.randn(32, 4), torch.randint(3, size=(32,))
    rewards = (actions == states[:, :3].argmax(1)).float() - 0.3
    returns, running = torch.zeros_like(rewards), 0
    for t in reversed(range(len(rewards))):
        returns[t] = running = rewards[t] + 0.5 * running
    with torch.no_grad():
        old_log_probs = Categorical(logits=actor(states)).log_prob(actions)
        advantages = returns - critic(states).flatten()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    losses, rng = [], np.random.default_rng(3)
    for _ in range(6):
        for rows in rng.permutation(32).reshape(2, 16):
            policy = Categorical(F.softmax(actor(states[rows]), dim=-1))
            ratio = (policy.log_prob(actions[rows]) - old_log_probs[rows]).exp()
            gain = torch.min(ratio * advantages[rows], torch.clamp(ratio, 0.8, 1.2) * advantages[rows])
            value_loss = F.smooth_l1_loss(critic(states[rows]).squeeze(-1), returns[rows])
            loss = -gain.mean() + 0.5 * value_loss - 0.01 * policy.entropy().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    action = policy.sample()
    return {
        "losses": losses,
        "ratio": ratio,
        "action": [action.shape, action.dtype == torch.long, bool(action.max() < 3)],
    }


def case_save_and_resume():
    x = torch.randn(24, 2, 10)
    y = x[:, 0].cumsum(dim=1).max(dim=1, keepdim=True)[0]

    def build():
        model = nn.Sequential(
            nn.Conv1d(2, 4, 3, bias=False), nn.BatchNorm1d(4), nn.SiLU(), nn.Flatten(), nn.Linear(32, 1)
        )
        optimizer = optim.Adam(model.parameters(), lr=0.02)
        return model, optimizer, optim.lr_scheduler.StepLR(optimizer, 4, gamma=0.5)

    def train(model, optimizer, scheduler, epochs):
        losses = []
        for _ in range(epochs):
            optimizer.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            scheduler.step()
            losses.append(loss.item())
        return losses

    names, original, resumed = ("model", "optimizer", "scheduler"), build(), build()
    before = train(*original, epochs=6)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "checkpoint.pth")
        torch.save({"epoch": 6, **{name: part.state_dict() for name, part in zip(names, original)}}, path)
        uninterrupted = train(*original, epochs=6)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    for name, part in zip(names, resumed):
        part.load_state_dict(checkpoint[name])
    after = train(*resumed, epochs=12 - checkpoint["epoch"])
    return {
        "losses": before + after,
        "same_losses": bool(np.allclose(after, uninterrupted)),
        "same_weights": all(torch.allclose(a, b) for a, b in zip(original[0].parameters(), resumed[0].parameters())),
        "lr": resumed[1].param_groups[0]["lr"],
        "state": resumed[0].state_dict(),
    }

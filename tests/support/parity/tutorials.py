"""Whole programs in the style of PyTorch tutorials and courses, with their idioms left in.

They use dropout, sampling and shuffling freely: one seed must give the same numbers under both libraries.
"""

import copy
import math
import random
from collections import OrderedDict, deque, namedtuple

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.autograd import Variable
from torch.distributions import Categorical, Normal
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, TensorDataset

RTOL = 2e-3
ATOL = 2e-4

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def case_variational_autoencoder():
    class VAE(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Conv2d(1, 4, 3, 2, 1), nn.ELU(), nn.Flatten(), nn.Linear(64, 6))
            self.decoder = nn.Sequential(
                nn.Linear(3, 64), nn.ReLU(True), nn.Unflatten(1, (4, 4, 4)), nn.ConvTranspose2d(4, 1, 3, 2, 1, 1)
            )

        def forward(self, x):
            mu, logvar = self.encoder(x).chunk(2, dim=-1)
            std = logvar.mul(0.5).exp_()
            z = torch.randn_like(std).mul(std).add_(mu) if self.training else mu
            return torch.sigmoid(self.decoder(z)), mu, logvar

    images = torch.bernoulli(torch.rand(40, 1, 8, 8))
    loader = DataLoader(TensorDataset(images), batch_size=16, shuffle=True, pin_memory=True)
    model = VAE().to(device)
    optimizer = optim.Adam(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(3):
        for (x,) in loader:
            x = x.to(device, non_blocking=True)
            recon, mu, logvar = model(x)
            kld = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
            loss = F.binary_cross_entropy(recon.view(-1, 64), x.view(-1, 64), reduction="sum") + kld
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item() / len(x))
    with torch.no_grad():
        samples = model.eval().decoder(torch.randn(2, 3).to(device)).sigmoid().cpu()
    return losses, samples, str(model)


def case_dcgan():
    def weights_init(m):
        classname = m.__class__.__name__
        if classname.find("Conv") != -1:
            nn.init.normal_(m.weight.data, 0.0, 0.02)
        elif classname.find("BatchNorm") != -1:
            m.weight.data.normal_(1.0, 0.02)
            m.bias.data.fill_(0)

    generator = nn.Sequential(
        nn.ConvTranspose2d(5, 8, 4, 1, 0, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(True),
        nn.ConvTranspose2d(8, 1, 4, 2, 1, bias=False),
        nn.Tanh(),
    ).to(device)
    critic = nn.Sequential(
        nn.Conv2d(1, 4, 4, 2, 1, bias=False),
        nn.BatchNorm2d(4, 0.8),
        nn.LeakyReLU(0.2, inplace=True),
        nn.Dropout2d(0.25),
        nn.Conv2d(4, 1, 4, 1, 0, bias=False),
        nn.Sigmoid(),
    ).to(device)
    generator.apply(weights_init)
    critic.apply(weights_init)
    criterion = nn.BCELoss()
    opt_g = optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
    opt_d = optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.999))
    history = []
    for _ in range(4):
        critic.zero_grad()
        real = (torch.rand(6, 1, 8, 8) * 2 - 1).to(device)
        label = torch.full((6,), 1.0, dtype=torch.float, device=device)
        criterion(critic(real).view(-1), label).backward()
        fake = generator(torch.randn(6, 5, 1, 1, device=device))
        label.fill_(0.0)
        loss_d = criterion(critic(fake.detach()).view(-1), label)
        loss_d.backward()
        opt_d.step()
        generator.zero_grad()
        label.fill_(1)
        loss_g = criterion(critic(fake).view(-1), label)
        loss_g.backward()
        opt_g.step()
        history.append((loss_d.item(), loss_g.item()))
    return history, fake, generator.state_dict(), str(generator), str(critic)


def case_resnet_with_fine_tuning():
    class Block(nn.Module):
        def __init__(self, inplanes, planes, stride=1):
            super().__init__()
            self.conv1 = nn.Conv2d(inplanes, planes, kernel_size=3, stride=stride, padding=1, bias=False)
            self.bn1 = nn.BatchNorm2d(planes)
            self.relu = nn.ReLU(inplace=True)
            self.conv2 = nn.Conv2d(planes, planes, 3, padding="same", groups=2, bias=False)
            self.bn2 = nn.BatchNorm2d(planes)
            self.shortcut = nn.Sequential()
            if stride != 1:
                self.shortcut = nn.Sequential(nn.Conv2d(inplanes, planes, 1, stride), nn.BatchNorm2d(planes))

        def forward(self, x):
            out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
            out += self.shortcut(x)
            return self.relu(out)

    stages = OrderedDict(stem=nn.Conv2d(3, 4, 3), pool=nn.MaxPool2d(3, 2, 1), one=Block(4, 4), two=Block(4, 8, 2))
    model = nn.Sequential(stages)
    model.add_module("average", nn.AdaptiveAvgPool2d((1, 1)))
    model.add_module("flatten", nn.Flatten())
    model.add_module("fc", nn.Linear(8, 3))
    for m in model.modules():
        if isinstance(m, nn.Conv2d):
            nn.init.kaiming_normal_(m.weight, mode="fan_out", nonlinearity="relu")
    model = model.to(device)
    pixels = np.random.RandomState(0).randint(0, 256, (16, 12, 12, 3), dtype=np.uint8)
    x = torch.from_numpy(pixels).permute(0, 3, 1, 2).float().div(255).sub_(0.5).to(device)
    y = torch.randint(3, (16,)).to(device)
    optimizer = optim.SGD(model.parameters(), 0.02, momentum=0.9, weight_decay=5e-4, nesterov=True)
    scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=4)
    log = []
    for _ in range(4):
        lam, index = 0.7, torch.randperm(x.size()[0]).to(device)
        outputs = model(lam * x + (1 - lam) * x[index, :].flip(-1))
        loss = lam * F.cross_entropy(outputs, y) + (1 - lam) * F.cross_entropy(outputs, y[index], label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        _, predicted = torch.max(outputs.data, 1)
        log.append((loss.item(), torch.sum(predicted == y.data).double() / len(y), scheduler.get_last_lr()))
    best = copy.deepcopy(model.state_dict())
    for param in model.parameters():
        param.requires_grad = False
    model.fc = nn.Linear(model.fc.in_features, 2).to(device)
    model.eval()
    model(x).sum().backward()
    trained = [name for name, p in model.named_parameters() if p.requires_grad]
    return log, best, trained, model.fc.weight.grad, str(model), str(optimizer)


def case_seq2seq_with_attention():
    class Decoder(nn.Module):
        def __init__(self, hidden_size, vocab):
            super().__init__()
            self.embedding = nn.Embedding(vocab, hidden_size)
            self.Wa, self.Ua = nn.Linear(hidden_size, hidden_size), nn.Linear(hidden_size, hidden_size)
            self.v = nn.Parameter(torch.FloatTensor(hidden_size).uniform_(-0.1, 0.1))
            self.gru = nn.GRU(2 * hidden_size, hidden_size, batch_first=True)
            self.out = nn.Linear(hidden_size, vocab)
            self.dropout = nn.Dropout(0.1)

        def forward(self, keys, hidden, target=None):
            token = torch.empty(keys.size(0), 1, dtype=torch.long, device=device).fill_(0)
            outputs = torch.zeros(4, keys.size(0), self.out.out_features).to(device)
            for i in range(4):
                scores = torch.tanh(self.Wa(hidden.permute(1, 0, 2)) + self.Ua(keys)) @ self.v
                context = torch.bmm(F.softmax(scores, dim=-1).unsqueeze(1), keys)
                output, hidden = self.gru(torch.cat((self.dropout(self.embedding(token)), context), dim=2), hidden)
                outputs[i] = self.out(output).squeeze(1)
                token = outputs[i].topk(1)[1].detach() if target is None else target[:, i].unsqueeze(1)
            return F.log_softmax(outputs.transpose(0, 1), dim=-1)

    embedding, encoder, decoder = nn.Embedding(7, 8), nn.GRU(8, 8, batch_first=True), Decoder(8, 7)
    everything = nn.ModuleList([embedding, encoder, decoder]).to(device)
    optimizer = optim.Adam(everything.parameters(), lr=0.01)
    losses = []
    for step in range(6):
        source = torch.randint(1, 7, (5, 4)).to(device)
        target = torch.flip(source, dims=[1])
        outputs = decoder(*encoder(F.dropout(embedding(source), 0.1)), target if step % 2 else None)
        loss = nn.NLLLoss()(outputs.reshape(-1, outputs.size(-1)), target.view(-1))
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(everything.parameters(), 0.2)
        optimizer.step()
        losses.append((loss.item(), norm))
    return losses, outputs, str(everything)


def case_packed_text_classifier():
    def collate(batch):
        texts, labels = zip(*batch)
        lengths = torch.tensor([len(text) for text in texts])
        return pad_sequence(texts, batch_first=True, padding_value=0), lengths, torch.Tensor(labels)

    class Sentiment(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(12, 5, padding_idx=0)
            self.rnn = nn.LSTM(5, 6, num_layers=2, bidirectional=True, dropout=0.3, batch_first=True)
            self.dropout = nn.Dropout(0.5)
            self.fc = nn.Linear(24, 1)

        def forward(self, text, lengths):
            self.rnn.flatten_parameters()
            embedded = self.dropout(self.embedding(text))
            packed = pack_padded_sequence(embedded, lengths.cpu().numpy(), batch_first=True, enforce_sorted=False)
            packed, (hidden, _) = self.rnn(packed)
            output, lengths = pad_packed_sequence(packed, batch_first=True)
            mean = self.dropout(output).sum(1) / lengths.unsqueeze(1).to(output)
            return self.fc(torch.cat((hidden[-2, :, :], hidden[-1, :, :], mean), dim=1)).squeeze(1)

    data = [(torch.randint(1, 12, (n,)), n % 2) for n in [3, 5, 2, 5, 1, 4, 3, 6]]
    model = Sentiment().to(device)
    model.embedding.weight.data[1] = torch.zeros(5)
    optimizer = optim.RMSprop(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(2):
        for text, lengths, labels in DataLoader(data, 4, shuffle=True, collate_fn=collate):
            optimizer.zero_grad()
            loss = nn.BCEWithLogitsLoss()(model(text.to(device), lengths), labels.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses, model.embedding.weight, list(model.state_dict()), str(model)


def transformer_classifier(batch_first):
    class Classifier(nn.Module):
        def __init__(self, d_model=8):
            super().__init__()
            position = torch.arange(0, 20, dtype=torch.float).unsqueeze(1)
            div_term = torch.exp(torch.arange(0, d_model, 2) * (-math.log(10000.0) / d_model))
            pe = torch.zeros(20, d_model)
            pe[:, 0::2], pe[:, 1::2] = torch.sin(position * div_term), torch.cos(position * div_term)
            self.register_buffer("pe", pe.unsqueeze(0))
            self.embedding = nn.Embedding(10, d_model)
            self.dropout = nn.Dropout(0.1)
            layer = nn.TransformerEncoderLayer(d_model, nhead=2, dim_feedforward=16, batch_first=batch_first)
            self.encoder = nn.TransformerEncoder(layer, num_layers=2)
            self.head = nn.Linear(d_model, 3)

        def forward(self, tokens):
            x = self.embedding(tokens) + self.pe[:, : tokens.size(1)]
            x = self.dropout(x if batch_first else x.transpose(0, 1))
            return self.head(self.encoder(x, src_key_padding_mask=tokens == 0).mean(dim=int(batch_first)))

    model = Classifier().to(device)
    for p in model.parameters():
        if p.dim() > 1:
            nn.init.xavier_uniform_(p)
    tokens, labels = torch.randint(1, 10, (6, 5)).to(device), torch.randint(0, 3, (6,)).to(device)
    tokens[torch.arange(5)[None, :] >= torch.tensor([5, 3, 4, 2, 5, 1])[:, None]] = 0
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / 3))
    losses = []
    for _ in range(4):
        loss = F.cross_entropy(model(tokens), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    model.eval()
    with torch.no_grad():
        return {"losses": losses, "text": str(model), "evaluated": model(tokens)}


def case_transformer_classifier_batch_first():
    return transformer_classifier(batch_first=True)


def case_transformer_classifier_sequence_first():
    return transformer_classifier(batch_first=False)


def case_name_generator_with_manual_batch_norm():
    words = ["emma", "olivia", "ava", "mia", "amelia", "ella", "lia"]
    chars = [".", *sorted(set("".join(words)))]
    X, Y = [], []
    for word in words:
        context = [0] * 3
        for ch in word + ".":
            X.append(context)
            Y.append(chars.index(ch))
            context = [*context[1:], Y[-1]]
    X, Y = torch.tensor(X), torch.tensor(Y)
    N = torch.zeros((len(chars), len(chars)), dtype=torch.int32)
    for a, b in zip(X[:, -1], Y):
        N[a, b] += 1
    P = (N + 1).float()
    P /= P.sum(1, keepdims=True)
    g = torch.Generator().manual_seed(2147483647)
    C = torch.randn((len(chars), 4), generator=g)
    W1 = torch.randn((12, 20), generator=g) * (5 / 3) / 12**0.5
    W2 = torch.randn((20, len(chars)), generator=g) * 0.1
    gain, bias, running_mean, running_std = torch.ones((1, 20)), torch.zeros((1, 20)), torch.zeros(20), torch.ones(20)
    parameters = [C, W1, W2, gain, bias]
    for p in parameters:
        p.requires_grad = True
    rates, log = 10 ** torch.linspace(-2, -0.5, 20), []
    for i in range(20):
        ix = torch.randint(0, X.shape[0], (16,), generator=g)
        pre = C[X[ix]].view(16, -1) @ W1
        mean, std = pre.mean(0, keepdim=True), pre.std(0, keepdim=True)
        h = torch.tanh(gain * (pre - mean) / std + bias)
        h.retain_grad()
        with torch.no_grad():
            running_mean, running_std = 0.9 * running_mean + 0.1 * mean, 0.9 * running_std + 0.1 * std
        logits = h @ W2
        loss = F.cross_entropy(logits, Y[ix])
        for p in parameters:
            p.grad = None
        loss.backward()
        for p in parameters:
            p.data += -rates[i] * p.grad
        log.append([loss.log10().item(), ((rates[i] * W1.grad).std() / W1.data.std()).log10().item()])
    dlogits = F.softmax(logits, 1)
    dlogits[range(16), Y[ix]] -= 1
    context, drawn = [0] * 3, []
    for _ in range(30):
        pre = C[torch.tensor([context])].view(1, -1) @ W1
        probs = F.softmax(torch.tanh(gain * (pre - running_mean) / running_std + bias) @ W2, dim=1)
        drawn.append(torch.multinomial(probs, num_samples=1, generator=g).item())
        context = [*context[1:], drawn[-1]]
    bigrams = torch.multinomial(P[0], num_samples=20, replacement=True, generator=g)
    saturated = f"{(h.abs() > 0.97).float().mean() * 100:.2f}% of {tuple(h.shape)}"
    return log, drawn, bigrams, saturated, dlogits, h.grad, tuple(torch.histogram(h.detach(), 8, density=True))


def case_gpt_with_generation():
    class Block(nn.Module):
        def __init__(self, flash):
            super().__init__()
            self.flash = flash and hasattr(torch.nn.functional, "scaled_dot_product_attention")
            self.ln_1, self.ln_2 = nn.LayerNorm(8, bias=False), nn.LayerNorm(8)
            self.c_attn, self.c_proj = nn.Linear(8, 24, bias=False), nn.Linear(8, 8)
            self.mlp = nn.Sequential(nn.Linear(8, 16), nn.GELU(approximate="tanh"), nn.Linear(16, 8), nn.Dropout(0.1))
            self.register_buffer("bias", torch.tril(torch.ones(6, 6)).view(1, 1, 6, 6))

        def forward(self, x):
            B, T, C = x.size()
            q, k, v = (z.view(B, T, 2, C // 2).transpose(1, 2) for z in self.c_attn(self.ln_1(x)).split(C, dim=2))
            if self.flash:
                y = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 if self.training else 0, is_causal=True)
            else:
                att = (q @ k.transpose(-2, -1)) * k.size(-1) ** -0.5
                att = att.masked_fill(self.bias[:, :, :T, :T] == 0, float("-inf"))
                y = F.dropout(F.softmax(att, dim=-1), 0.1, self.training) @ v
            x = x + self.c_proj(y.transpose(1, 2).contiguous().view(B, T, C))
            return x + self.mlp(self.ln_2(x))

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            blocks = nn.ModuleList([Block(True), Block(False)])
            self.transformer = nn.ModuleDict({"wte": nn.Embedding(11, 8), "wpe": nn.Embedding(6, 8), "h": blocks})
            self.lm_head = nn.Linear(8, 11, bias=False)
            self.transformer.wte.weight = self.lm_head.weight

        def forward(self, idx):
            x = self.transformer.wte(idx) + self.transformer.wpe(torch.arange(idx.size(1), device=idx.device))
            for block in self.transformer.h:
                x = block(x)
            return self.lm_head(x)

        @torch.no_grad()
        def generate(self, idx, count):
            for _ in range(count):
                logits = self(idx[:, -6:])[:, [-1], :].squeeze(1) / 0.8
                v, _ = torch.topk(logits, min(6, logits.size(-1)))
                logits[logits < v[:, [-1]]] = -float("Inf")
                ordered, order = torch.sort(logits, descending=True)
                remove = torch.cumsum(F.softmax(ordered, dim=-1), dim=-1) > 0.9
                remove[..., 1:] = remove[..., :-1].clone()
                remove[..., 0] = 0
                logits = logits.masked_fill(remove.scatter(1, order, remove), -torch.inf)
                idx = torch.cat((idx, torch.multinomial(F.softmax(logits, dim=-1), num_samples=1)), dim=1)
            return idx

    data = np.arange(200, dtype=np.uint16) * 7 % 11
    model = GPT().to(device)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), eps=1e-6, fused=False)
    losses = torch.zeros(5)
    for step in range(5):
        for group in optimizer.param_groups:
            group["lr"] = 1e-2 * np.cos(step / 5)
        rows = torch.stack([torch.from_numpy(data[i : i + 7].astype(np.int64)) for i in torch.randint(190, (4,))])
        x, y = rows[:, :-1].to(device), rows[:, 1:].to(device)
        loss = F.cross_entropy(model(x).flatten(0, 1), y.flatten(), ignore_index=-1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        losses[step] = loss.item()
    text = model.eval().generate(torch.zeros((2, 1), dtype=torch.long, device=device), 8)
    return losses, text.tolist(), f"{sum(p.numel() for p in model.parameters()):,}", str(model)


def case_deep_q_learning():
    Transition = namedtuple("Transition", ("state", "action", "next_state", "reward"))
    rng, memory = random.Random(0), deque(maxlen=50)
    policy = nn.Sequential(nn.Linear(2, np.int64(12)), nn.ReLU(), nn.Linear(12, np.int64(2))).to(device)
    target = copy.deepcopy(policy).requires_grad_(False)
    optimizer = optim.AdamW(policy.parameters(), lr=1e-2, amsgrad=True)
    position, losses = np.zeros(2), []
    for t in range(24):
        state = torch.tensor(position, dtype=torch.float32, device=device).unsqueeze(0)
        with torch.no_grad():
            greedy = policy(state).max(1).indices.view(1, 1)
        action = greedy if rng.random() > 0.5 else torch.tensor([[rng.randrange(2)]], device=device, dtype=torch.long)
        position = position * 0.8 + [action.item() - 0.5, 0.1]
        after = None if t % 5 == 4 else torch.FloatTensor(position)[None].to(device)
        memory.append(Transition(state, action, after, torch.tensor([1.0], device=device)))
        if len(memory) < 8:
            continue
        batch = Transition(*zip(*rng.sample(list(memory), 8)))
        alive = torch.tensor(tuple(s is not None for s in batch.next_state), device=device, dtype=torch.bool)
        values = policy(torch.cat(batch.state)).gather(1, torch.cat(batch.action))
        future = torch.zeros(8, device=device)
        future[alive] = target(torch.cat([s for s in batch.next_state if s is not None])).max(1)[0]
        loss = nn.SmoothL1Loss()(values, (future * 0.99 + torch.cat(batch.reward)).unsqueeze(1))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_value_(policy.parameters(), 0.5)
        optimizer.step()
        blended = target.state_dict()
        for key, value in policy.state_dict().items():
            blended[key] = value * 0.05 + blended[key] * 0.95
        target.load_state_dict(blended)
        losses.append(loss.item())
    return losses, target.state_dict()


def case_actor_critic_with_two_kinds_of_action():
    def layer_init(layer, std=2**0.5):
        torch.nn.init.orthogonal_(layer.weight, std)
        torch.nn.init.constant_(layer.bias, 0.0)
        return layer

    body = nn.Sequential(layer_init(nn.Linear(np.array((3,)).prod(), 8)), nn.Dropout(p=0.2), nn.Tanh())
    head, log_std = layer_init(nn.Linear(8, 6), 0.5), nn.Parameter(torch.zeros(1, 2))
    optimizer = optim.Adam([*body.parameters(), *head.parameters(), log_std], lr=1e-2, eps=1e-5)
    eps, log = np.finfo(np.float32).eps.item(), []
    for _ in range(3):
        state, saved, rewards = np.ones(3), [], []
        for _ in range(6):
            scores, mean, value = head(body(torch.from_numpy(state).float().unsqueeze(0))).split([3, 2, 1], 1)
            gear, steer = Categorical(F.softmax(scores, dim=1)), Normal(mean, log_std.expand_as(mean).exp())
            choice, angle = gear.sample(), steer.sample()
            entropy = gear.entropy() + steer.entropy().sum(1)
            saved.append((gear.log_prob(choice) + steer.log_prob(angle).sum(axis=-1), value[0], entropy))
            state = 0.5 * state + np.append(angle.clamp(-1, 1).numpy()[0], choice.item())
            rewards.append(-np.square(state).sum())
        returns = torch.tensor(np.cumsum(rewards[::-1])[::-1].tolist())
        returns = (returns - returns.mean()) / (returns.std() + eps)
        terms = [
            -log_prob * (R - value.item()) + F.smooth_l1_loss(value, torch.tensor([R])) - 0.01 * entropy
            for (log_prob, value, entropy), R in zip(saved, returns)
        ]
        optimizer.zero_grad()
        loss = torch.cat(terms).sum()
        loss.backward()
        optimizer.step()
        log.append(loss.item())
    return log, log_std, str(gear), str(steer)


def case_wasserstein_gan_with_gradient_penalty():
    generator = nn.Sequential(nn.Linear(3, 10, bias=False), nn.BatchNorm1d(10), nn.SiLU(), nn.Linear(10, 36))
    critic = nn.Sequential(
        nn.Conv2d(1, 3, 3, padding=1),
        nn.LayerNorm([3, 6, 6]),
        nn.LeakyReLU(0.2, True),
        nn.AvgPool2d(2),
        nn.Dropout(0.2),
        nn.Flatten(),
        nn.Linear(27, 1),
    )
    opt_g, opt_d = optim.SGD(generator.parameters(), lr=0.01), optim.SGD(critic.parameters(), lr=0.01)
    Tensor, rng, log = torch.FloatTensor, np.random.RandomState(0), []
    minus_one = torch.tensor(1, dtype=torch.float) * -1
    for _ in range(4):
        real = Variable(torch.rand(5, 1, 6, 6).type(Tensor))
        fake = generator(Variable(Tensor(rng.normal(0, 1, (5, 3))))).view(5, *real.shape[1:])
        alpha = Tensor(rng.random((5, 1, 1, 1)))
        mixed = (alpha * real.data + (1 - alpha) * fake.data).requires_grad_(True)
        ones = Variable(Tensor(5, 1).fill_(1.0), requires_grad=False)
        gradients = torch.autograd.grad(
            outputs=critic(mixed), inputs=mixed, grad_outputs=ones, create_graph=True, only_inputs=True
        )[0]
        penalty = ((gradients.view(5, -1).norm(2, dim=1) - 1) ** 2).mean()
        opt_d.zero_grad()
        (critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty).backward()
        opt_d.step()
        opt_g.zero_grad()
        critic(fake).mean().backward(minus_one)
        opt_g.step()
        log.append(penalty.item())
    return log, critic.state_dict(), generator.state_dict()


def case_style_transfer_with_hooks():
    def gram(features):
        a, b, c, d = features.size()
        flat = features.view(a * b, c * d)
        return torch.mm(flat, flat.t()).div(a * b * c * d)

    cnn = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.Tanh(), nn.Conv2d(4, 4, 3))
    cnn, seen = cnn.to(device).eval().requires_grad_(False), {}
    handles = [
        layer.register_forward_hook(lambda module, args, output, name=name: seen.update({name: output}))
        for name, layer in cnn.named_children()
    ]
    content, style = torch.rand(2, 1, 3, 8, 8, device=device)
    cnn(style)
    wanted_style = gram(seen["0"]).detach()
    wanted_content = cnn(content).detach()
    image = torch.randn(content.data.size(), device=device).requires_grad_()
    sizes = []
    image.register_hook(lambda grad: sizes.append(grad.norm().item()))
    optimizer = optim.LBFGS([image], max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = F.mse_loss(cnn(image), wanted_content) + 10 * F.mse_loss(gram(seen["0"]), wanted_style)
        loss += 0.1 * (image[:, :, 1:] - image[:, :, :-1]).square().mean()
        loss.backward()
        return loss

    losses = [optimizer.step(closure) for _ in range(2)]
    for handle in handles:
        handle.remove()
    return losses, sizes, image.data.clamp_(0, 1)


def case_old_style_language_model():
    class Model(nn.Module):
        def __init__(self):
            nn.Module.__init__(self)
            self.encoder, self.decoder = nn.Embedding(9, 6), nn.Linear(6, 9)
            self.rnn = nn.LSTM(6, 6, 2, dropout=0.2)
            self.encoder.weight.data.uniform_(-0.1, 0.1)
            self.decoder.bias.data.zero_()

        def init_hidden(self, size):
            weight = next(self.parameters()).data
            return Variable(weight.new(2, size, 6).zero_()), Variable(weight.new(2, size, 6).zero_())

        def forward(self, x, hidden):
            output, hidden = self.rnn(self.encoder(x), hidden)
            return F.log_softmax(self.decoder(output.view(-1, output.size(2)))), hidden

    data = torch.LongTensor(50).random_(0, 9).narrow(0, 0, 48).view(3, -1).t().contiguous()
    model, total, correct = Model(), 0, 0
    hidden = model.init_hidden(3)
    for i in range(0, 15, 5):
        hidden = tuple(Variable(h.data) for h in hidden)
        target = Variable(data[i + 1 : i + 6].view(-1))
        model.zero_grad()
        output, hidden = model(Variable(data[i : i + 5]), hidden)
        loss = F.nll_loss(output, target, size_average=False)
        loss.backward()
        torch.nn.utils.clip_grad_norm(model.parameters(), 0.25)
        for p in model.parameters():
            p.data.add_(p.grad.data, alpha=-0.5)
        total += loss.data
        guess = output.data.max(1, keepdim=True)[1]
        correct += guess.eq(target.data.view_as(guess)).long().cpu().sum()
    word = torch.multinomial(output[-1].squeeze().data.div(0.8).exp().cpu(), 1)[0]
    return total, math.exp(total / 45), f"{correct}/45 ({100.0 * correct / 45:.0f}%)", "abcdefghi"[word]


def case_matrix_factorisation():
    users, items = nn.Embedding(8, 3).to(device), nn.Embedding.from_pretrained(torch.rand(6, 3), freeze=False)
    items, offset = items.to(device), nn.Parameter(torch.tensor(3.0, device=device))
    ratings = torch.randint(0, 6, (8, 6)).float()
    rows, columns = ratings.nonzero(as_tuple=True)
    records = [{"user": u, "item": i, "stars": ratings[u, i].item()} for u, i in zip(rows.numpy(), columns.numpy())]
    train, held_out = torch.utils.data.random_split(records, [0.8, 0.2])
    optimizer = optim.Adadelta([{"params": users.parameters()}, {"params": items.weight, "lr": 2.0}])
    optimizer.add_param_group({"params": offset})
    scheduler = optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", factor=0.5, patience=0, threshold=0.1)
    losses = []
    for _ in range(3):
        for batch in DataLoader(train, batch_size=10, shuffle=True, drop_last=True):
            batch = {key: value.to(device) for key, value in batch.items()}
            guess = torch.einsum("bd,bd->b", users(batch["user"]), items(batch["item"])) + offset
            loss = torch.sqrt(F.mse_loss(guess, batch["stars"].float())) + 1e-2 * torch.norm(users.weight)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step(loss)
        losses.append(loss.detach().cpu().numpy())
    unit = F.normalize(items.weight.detach())
    return losses, scheduler.get_last_lr(), held_out.indices, (unit @ unit.T).argsort(dim=1, descending=True)


def case_tensor_basics_chapter():
    x = torch.arange(12, dtype=torch.float32).reshape(3, 4)
    shown = [x, x.shape, x.dtype, x.device, x.type(), x.stride(), x.size(-1), x.shape[1:], x.shape.numel()]
    shown += [torch.tensor(7), torch.rand(2, 3), torch.zeros(2, 0), x > 5, x.exp(), x / 1e6, x.half(), x.short()]
    shown += [x.max(dim=1), x.sort(descending=True), x.topk(2), x.chunk(2), x.sum(axis=0), x.mean(), x.t().stride()]
    shown += [torch.from_numpy(np.ones(3)), torch.tensor([1, 2]) / 2, torch.arange(2000), torch.ones(2, 1, 2, 2)]
    shown += [torch.tensor([1.0, float("nan"), float("inf")]), x.numpy(), x[1, 2].item(), list(x[0]), x.int() // 5]
    layer = nn.Linear(2, 2)
    shown += [layer, layer.weight, list(layer.named_parameters()), layer.state_dict()]
    shown += [layer.load_state_dict(layer.state_dict()), layer.load_state_dict({}, strict=False)]
    return [f"{item}" for item in shown]


def case_autograd_basics_chapter():
    x = torch.ones(2, 2, requires_grad=True)
    y = x + 2
    out = (y * y * 3).mean()
    out.backward()
    shown = [x, y, out, x.grad, y.detach(), x @ x, x.sum(), x.sum(0), x**2, x[0], x.view(4), x.T, -x, 1 - x, 1 / x]
    shown += [x.relu(), x.sigmoid(), x.softmax(-1), torch.cat([x, x]), torch.stack([x, x]), x.clone(), x.double()]
    shown += [nn.Linear(2, 1)(x), nn.Embedding(2, 2)(torch.tensor([1])), F.mse_loss(x, y), nn.LayerNorm(2)(x)]
    shown += [F.cross_entropy(x, torch.tensor([0, 1])), F.binary_cross_entropy_with_logits(x, x.detach())]
    return [repr(item) for item in shown]

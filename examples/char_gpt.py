"""Train a small GPT to predict the next character of a text, then let it write more."""

import textwrap
from pathlib import Path

import common
from matplotlib.figure import Figure
from tqdm import trange

import microtorch as torch
from microtorch import Tensor, nn

CONTEXT = 32  # how many characters the model sees at once
WIDTH, HEADS, LAYERS = 64, 4, 2
BATCH_SIZE = 16
MIN_CHARACTERS = 10 * (CONTEXT + 1)  # the held-out tenth must fill one window
SAMPLE_LENGTH = 900
TEMPERATURE = 0.7  # below 1, likely characters get likelier still


class GPT(nn.Module):
    """A transformer in which each position sees only itself and those before it."""

    def __init__(self, alphabet_size: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(alphabet_size, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, alphabet_size))

    def forward(self, codes: Tensor) -> Tensor:
        """Score every possible next character: (batch, time) -> (batch, time, alphabet)."""
        time = torch.arange(codes.shape[1], device=codes.device)
        future = time > time.unsqueeze(1)
        x = self.characters(codes) + self.positions(time)
        for block in self.blocks:
            x = block(x, src_mask=future)
        return self.head(x)


def read_text(path: str | None) -> str:
    """Return the text of a file or, with no path, microtorch's own source."""
    files = sorted(Path(torch.__file__).parent.rglob("*.py")) if path is None else [Path(path)]
    try:
        text = "".join(file.read_text(encoding="utf-8-sig") for file in files)
    except OSError as error:
        common.refuse(f"--data {path}", f"cannot read the file: {error.strerror}")
    except UnicodeDecodeError:
        common.refuse(f"--data {path}", "the file is not UTF-8 text; save it as UTF-8")
    if len(text) < MIN_CHARACTERS:
        common.refuse(f"--data {path}", f"too short: found {len(text)} characters, need at least {MIN_CHARACTERS}")
    return text


def loss_on(model: nn.Module, codes: Tensor, starts: Tensor) -> Tensor:
    """Return the mean of -log p(next character) over the windows that begin at `starts`."""
    windows = codes[(starts.unsqueeze(1) + torch.arange(CONTEXT + 1)).to(codes.device)]
    return nn.functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def train(model: nn.Module, codes: Tensor, steps: int) -> dict[int, tuple[float, float]]:
    """Train on the first nine tenths. Return, for a few steps, the loss there and on the held-out last tenth."""
    cut = len(codes) - len(codes) // 10
    training, held_out = codes[:cut], codes[cut:]
    probes = [torch.randint(len(part) - CONTEXT, (256,)) for part in (training, held_out)]  # the same at every check
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, betas=(0.9, 0.99), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=steps)
    history = {}
    for step in (progress := trange(1, steps + 1, desc="training", leave=False, disable=None)):
        loss = loss_on(model, training, torch.randint(len(training) - CONTEXT, (BATCH_SIZE,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step in (1, steps) or step % 200 == 0:
            with torch.no_grad():
                history[step] = loss_on(model, training, probes[0]).item(), loss_on(model, held_out, probes[1]).item()
            progress.set_postfix(held_out=history[step][1])
    return history


@torch.no_grad()
def write(model: nn.Module, prompt: list[int], device: str) -> list[int]:
    """Extend the prompt, drawing one character at a time from the model's prediction."""
    codes = list(prompt)
    for _ in range(SAMPLE_LENGTH):
        scores = model(torch.tensor([codes[-CONTEXT:]], device=device))[0, -1]
        codes.append(int(torch.multinomial((scores / TEMPERATURE).softmax(dim=0), 1)))
    return codes


def draw(history: dict[int, tuple[float, float]], sample: str, title: str) -> Figure:
    """Draw the loss curves beside the start of the sample."""
    figure = Figure(figsize=(11, 5.2), dpi=130, layout="constrained")
    figure.suptitle(title, parse_math=False)
    curves, page = figure.subplots(1, 2)
    curves.plot(list(history), list(history.values()), marker=".", label=["training text", "held-out text"])
    curves.set(title="Loss", xlabel="step", ylabel="nats per character")
    curves.grid(alpha=0.3)
    curves.legend(frameon=False)
    lines = [piece for line in sample.splitlines() for piece in textwrap.wrap(line, 64) or [""]]
    page.text(0.02, 0.98, "\n".join(lines[:26]), va="top", family="monospace", size=9, parse_math=False, clip_on=True)
    page.set(title="What it writes", xticks=[], yticks=[], facecolor="#f6f6f6")
    return figure


def main(argv: list[str] | None = None) -> None:
    """Train, report the held-out loss, and write a sample."""
    parser = common.make_parser(__doc__, steps=3000, plot="char_gpt.png")
    parser.add_argument("--data", metavar="PATH", help="a UTF-8 text file (default: microtorch's own source)")
    parser.add_argument("--prompt", help="how the sample begins (default: the text's first character)")
    parser.add_argument("--seed", type=int, default=0, help="picks the weights, batches and sample (default: 0)")
    options = common.parse_options(parser, argv)
    common.set_seed(options.seed)

    text = read_text(options.data)
    alphabet, prompt = sorted(set(text)), options.prompt or text[0]
    code_of = {character: code for code, character in enumerate(alphabet)}
    if unknown := "".join(sorted(set(prompt) - set(alphabet))):
        common.refuse("--prompt", f"use only characters that the text has, not {unknown!r}")
    title = common.printable(f"{len(text):,} characters from {options.data or 'the source of microtorch'}")
    print(f"{title}; {options.steps:,} steps on {options.device}.")

    model = GPT(len(alphabet)).to(options.device)
    history = train(model, torch.tensor([code_of[c] for c in text], device=options.device), options.steps)
    training_loss, held_out_loss = history[options.steps]
    print(f"Held-out loss: {held_out_loss:.3f} nats per character, against {training_loss:.3f} on the training text")
    written = write(model, [code_of[c] for c in prompt], options.device)
    sample = common.printable("".join(alphabet[code] for code in written))
    print(f"\n{sample}\n")

    common.save_picture(draw(history, sample, title), options.plot)
    print(f"Saved the loss curves and the sample in {options.plot}")


if __name__ == "__main__":
    main()

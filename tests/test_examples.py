"""The digits, GPT, PINN and ODE examples: each learns on each device, draws, and refuses bad input in one line."""

import math
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import microtorch as torch

for requirement in ("matplotlib", "sklearn", "tqdm"):
    pytest.importorskip(requirement)

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import char_gpt  # noqa: E402
import digits  # noqa: E402
import fit_ode  # noqa: E402
import pinn  # noqa: E402

SENTENCE = "the quick brown fox jumps over the lazy dog. "


@pytest.fixture(autouse=True)
def _scratch_folder_and_short_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(char_gpt, "SAMPLE_LENGTH", 40)


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """BLAS threads wait on each other when other test workers keep the cores busy."""
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


def save(text, name="text.txt"):
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


def figure_after(label, output):
    return float(re.search(rf"{label} ([\d.]+)", output)[1])


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def refusal(example, *argv):
    """Return the one line that the example stops with."""
    with pytest.raises(SystemExit) as stop:
        example.main(["--steps", "1", *argv])
    assert stop.value.code.startswith("error: ")
    assert "\n" not in stop.value.code
    return stop.value.code


# Digits


def test_digits_learns(device, capsys):
    digits.main(["--steps", "40", "--device", device])
    assert figure_after("Held-out accuracy:", capsys.readouterr().out) > 85
    assert is_png("digits.png")


def test_digits_reaches_97_percent_by_default(capsys):
    digits.main([])
    assert figure_after("Held-out accuracy:", capsys.readouterr().out) >= 97


def test_no_held_out_digit_is_trained_on():
    training, held_out = ({image.tobytes() for image in images.numpy()} for images, _ in digits.load_images("cpu"))
    assert (len(training), len(held_out)) == (1438, 359)
    assert not training & held_out


# The GPT


def test_gpt_learns_to_continue_a_sentence(device, capsys):
    char_gpt.main(["--data", save(SENTENCE * 20), "--prompt", "the quick", "--steps", "80", "--device", device])
    output = capsys.readouterr().out
    assert figure_after("Held-out loss:", output) < 0.2
    assert "the quick brown fox jumps" in output
    assert is_png("char_gpt.png")


def test_gpt_learns_from_our_source_by_default(capsys):
    char_gpt.main(["--steps", "30"])
    blind_guess = math.log(len(set(char_gpt.read_text(None))))
    assert figure_after("Held-out loss:", capsys.readouterr().out) < blind_guess - 1


def test_gpt_never_trains_on_the_last_tenth():
    history = char_gpt.train(char_gpt.GPT(2), torch.tensor([0] * 297 + [1] * 33), 10)
    training_loss, held_out_loss = history[10]
    assert training_loss < 0.1 < math.log(2) < held_out_loss


def test_gpt_cannot_see_the_future():
    scores = char_gpt.GPT(5)(torch.tensor([[0, 1, 2, 3], [0, 1, 4, 3]]))
    assert torch.allclose(scores[0, :2], scores[1, :2], atol=1e-6)
    assert not torch.allclose(scores[0, 3], scores[1, 3], atol=1e-3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_users_text_stays_text(capsys):
    prompt = "$\\oops{$ <b>&你好\x00\x1b" + "." * char_gpt.CONTEXT
    data = save("\ufeff" + (prompt * 10)[: char_gpt.MIN_CHARACTERS], "$^$.txt")
    char_gpt.main(["--data", data, "--prompt", prompt, "--steps", "1", "--plot", "picture.svg"])
    output = capsys.readouterr().out
    assert "330 characters from $^$.txt" in output
    assert "$\\oops{$ <b>&你好\ufffd\ufffd" in output
    assert ElementTree.parse("picture.svg").getroot().tag.endswith("svg")


BAD_TEXTS = {
    "too short: found 0 characters": "",
    "too short: found 329 characters, need at least 330": "a" * 329,
    "not UTF-8 text": (SENTENCE * 20).encode("utf-16"),
}


@pytest.mark.parametrize("cause", BAD_TEXTS)
def test_a_bad_text_gets_one_line(cause):
    assert cause in refusal(char_gpt, "--data", save(BAD_TEXTS[cause]))


@pytest.mark.parametrize("path", ["absent.txt", "absent\n.txt", "."])
def test_an_unreadable_text_gets_one_line(path):
    assert "cannot read the file" in refusal(char_gpt, "--data", path)


def test_a_prompt_with_unknown_characters_gets_one_line():
    assert refusal(char_gpt, "--data", save(SENTENCE * 20), "--prompt", "the Fox\n").endswith(r"not '\nF'")


# The physics-informed network


def test_pinn_learns(device, capsys):
    pinn.main(["--steps", "1000", "--device", device])
    assert figure_after("exact solution:", capsys.readouterr().out) < 30  # percent; x = 0 would get 100
    assert is_png("pinn.png")


def test_the_exact_solution_has_no_residual():
    t = torch.linspace(0, 1, 50, dtype=torch.float64, requires_grad=True)
    assert pinn.residual(pinn.exact_solution(t), t).abs().max() < 1e-12
    assert pinn.residual(torch.cos(pinn.FREQUENCY * t), t).abs().max() > 0.1


def test_the_network_and_the_exact_solution_start_at_rest_at_one():
    t = torch.zeros(1, 1, requires_grad=True)
    for x in (pinn.Oscillator()(t), pinn.exact_solution(t)):
        assert x.item() == 1
        assert pinn.derivative(x, t).item() == pytest.approx(0, abs=1e-6)


# The shared options


@pytest.mark.parametrize("example", [digits, char_gpt, pinn], ids=lambda example: example.__name__)
@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["--steps", "0"], "--steps must be at least 1"),
        (["--device", "abacus"], "--device abacus"),
        (["--seed", str(2**64)], "--seed: a seed must fit in 64 bits"),
        (["--plot", "absent/picture.png"], "No such file"),
        (["--plot", "picture.doc"], "'doc' is not supported"),
    ],
)
def test_a_bad_option_gets_one_line_before_training(example, argv, cause, capsys):
    assert cause in refusal(example, *argv)
    assert capsys.readouterr().out == ""
    assert not list(Path().iterdir())


def test_fit_ode_recovers_the_rates_within_its_error_bars(device, capsys):
    fit_ode.main(["--device", device])
    found = re.findall(r"([\d.]+) \+- ([\d.]+) +\(truly ([\d.]+)\)", capsys.readouterr().out)
    assert len(found) == 4
    for rate, error, truth in (map(float, line) for line in found):
        assert abs(rate - truth) < 2 * error
        assert 0.03 < error / truth < 0.07
    assert is_png("fit_ode.png")

"""The apples and pears example: its figures, its command line, and the files that it reads."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

for requirement in ("matplotlib", "pandas", "tqdm"):
    pytest.importorskip(requirement)

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))

import apples_pears  # noqa: E402
import fruit_data  # noqa: E402

STARTING_FOLDER = Path.cwd()  # the tests leave it, and MICROTORCH_ARTICLE_CSV may be relative to it
HEADER = "yellowness,symmetry,target\n"
ROWS = "0.9,0.125,1\n0.25,0.75,0\n0.8,0.2,1\n0.5,0.5,0\n0.1,0.3,0\n"
CLEAN = HEADER + ROWS
FEATURES = [[0.9, 0.125], [0.25, 0.75], [0.8, 0.2], [0.5, 0.5], [0.1, 0.3]]
LABELS = [1, 0, 1, 0, 0]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True)
def served_file(tmp_path, monkeypatch):
    """Run in a scratch folder, and download from a file there rather than from the network."""
    path = tmp_path / "served.csv"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fruit_data, "ARTICLE_URL", path.as_uri())
    return path


@pytest.fixture
def article_csv():
    if not os.environ.get("MICROTORCH_ARTICLE_CSV"):
        pytest.skip("set MICROTORCH_ARTICLE_CSV to the article's apples_pears.csv")
    return str(STARTING_FOLDER / os.environ["MICROTORCH_ARTICLE_CSV"])


def save(content):
    Path("fruit.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return "fruit.csv"


def refusal(*argv):
    """Return the one line that the example stops with."""
    with pytest.raises(SystemExit) as stop:
        apples_pears.main(["--steps", "1", *argv])
    assert stop.value.code.startswith("error: ")
    assert "\n" not in stop.value.code
    return stop.value.code


def our_figures(output):
    return [line.split()[2:] for line in output.splitlines() if line.lstrip().startswith("this run")]


# The lesson


def test_reproduces_the_article(article_csv, capsys):
    assert hashlib.sha256(Path(article_csv).read_bytes()).hexdigest() == fruit_data.ARTICLE_SHA256
    apples_pears.main(["--data", article_csv])
    output = capsys.readouterr().out
    by_hand, mse, bce = our_figures(output)
    assert by_hand == ["0.8419", "-1.1640", "0.1809", "0.51500", "82.5%"]
    assert mse == ["5.4915", "-8.2156", "-1.1130", "0.03930", "95.7%"]
    assert bce == ["8.8824", "-13.3242", "-1.9972", "0.10769", "96.2%"]
    assert "that gets 92.5%, but sigmoid(z) > 0.5 gets 79.9%" in output


@pytest.mark.filterwarnings("error:.*runs eagerly")
def test_compiling_reaches_the_same_weights(capsys):
    pytest.importorskip("numba")
    outputs = []
    for options in ([], ["--compile"]):
        apples_pears.main(["--steps", "300", *options])
        outputs.append(our_figures(capsys.readouterr().out))
    assert outputs[1] == outputs[0]


def test_the_starting_weights_are_those_of_seed_42():
    np.testing.assert_allclose(np.random.RandomState(42).randn(3), apples_pears.HAND_START, atol=1e-8)


def test_runs_on_each_device(device, capsys):
    apples_pears.main(["--steps", "20", "--plot", "on_cpu.svg"])
    on_cpu = our_figures(capsys.readouterr().out)
    apples_pears.main(["--steps", "20", "--device", device])
    output = capsys.readouterr().out
    assert "generated fruit" in output and "article" not in output and "docs/tour.md" in output.splitlines()[-1]
    assert len(on_cpu) == 3
    assert our_figures(output) == on_cpu
    assert float(re.search(r"within (\S+) of", output)[1]) < 1e-14
    assert Path("apples_pears.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in Path("on_cpu.svg").read_text(encoding="utf-8")


def test_a_wrong_hand_gradient_would_show(monkeypatch):
    right = apples_pears.gradient_by_hand
    monkeypatch.setattr(apples_pears, "gradient_by_hand", lambda *args: right(*args) + 0.25)
    _, largest_gap = apples_pears.train_by_hand(*fruit_data.generate(), 3, "cpu")
    assert largest_gap == pytest.approx(0.25)


def test_bce_training_follows_the_hand_derived_gradient():
    x, y = np.array(FEATURES), np.array(LABELS, dtype=float)
    weights = np.array(apples_pears.MODEL_START)
    for _ in range(30):
        loss = apples_pears.log_loss(weights, x, y)
        weights -= 0.1 * np.mean([apples_pears.gradient_by_hand(weights, *row) for row in zip(x, y)], axis=0)
    run = apples_pears.train_model(x, y, apples_pears.nn.BCELoss(), 30, "cpu")
    np.testing.assert_allclose(run.weights, weights, atol=1e-6)
    assert run.losses[-1] == pytest.approx(loss, abs=1e-6)


def test_held_out_rows_are_not_trained_on(monkeypatch):
    trained, tested = [], []

    def train_model(x, *_):
        trained.extend(x)
        return apples_pears.Run(np.zeros(3), [])

    monkeypatch.setattr(apples_pears, "train_model", train_model)
    monkeypatch.setattr(apples_pears, "accuracy", lambda weights, x, y: tested.extend(x))
    apples_pears.held_out_accuracy(np.arange(50), np.zeros(50), None, 1, "cpu")
    assert len(tested) == 10
    assert sorted(trained + tested) == list(range(50))


@pytest.mark.parametrize("rows", ["0.5,0.5,1\n" * 5, "1e6,-1e6,1\n-1e6,1e6,0\n1e6,1e6,0\n" * 2])
def test_odd_but_valid_data_trains_and_draws(rows, capsys):
    apples_pears.main(["--steps", "5", "--data", save(HEADER + rows), "--plot", "picture"])
    assert "nan" not in capsys.readouterr().out
    assert Path("picture").read_bytes().startswith(b"\x89PNG")


# The command line


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["--steps", "0"], "--steps must be at least 1"),
        (["--device", "abacus"], "--device abacus"),
        (["--data", "absent.csv"], "absent.csv: cannot read the file: No such file"),
        (["--data", "."], "cannot read the file"),
        (["--plot", "absent/picture.png"], "No such file"),
        (["--plot", "picture.doc"], "'doc' is not supported"),
    ],
)
def test_a_bad_option_gets_one_line(argv, cause):
    assert cause in refusal(*argv)


def test_the_script_without_a_gpu_prints_one_line():
    command = [sys.executable, EXAMPLES / "apples_pears.py", "--device", "cuda"]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert re.fullmatch(r"error: --device cuda: .+\n", result.stderr)


# The data


def test_generated_data_has_the_articles_distribution():
    x, y = fruit_data.load("generated")
    assert x.shape == (1000, 2)
    assert ((x >= 0) & (x <= 1)).all()
    assert y.sum() == 588
    np.testing.assert_array_equal(y, x[:, 1] < 0.6 * x[:, 0] - 0.2)
    np.testing.assert_allclose(x[y == 1].mean(axis=0), [7 / 9, 2 / 15], atol=0.02)  # the triangle's centroid
    np.testing.assert_array_equal(fruit_data.generate()[0], x)


def test_a_download_with_the_right_hash_is_read(served_file, monkeypatch):
    served_file.write_bytes(CLEAN.encode())
    monkeypatch.setattr(fruit_data, "ARTICLE_SHA256", hashlib.sha256(CLEAN.encode()).hexdigest())
    assert fruit_data.load("article")[0].tolist() == FEATURES


def test_a_download_with_another_hash_is_refused(served_file):
    served_file.write_bytes(CLEAN.encode())
    assert f"SHA-256 is {hashlib.sha256(CLEAN.encode()).hexdigest()}" in refusal("--data", "article")


def test_a_failed_download_says_how_to_work_offline():
    assert re.search("cannot download .*No such file.* offline", refusal("--data", "article"))


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header case and spaces": " Yellowness , SYMMETRY ,Target\n" + ROWS,
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "all quoted, with spaces": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(",", ", "),
    "extra columns": "," + HEADER.replace("\n", ",note\n") + re.sub(r".+", r'7,\g<0>,"ripe,\nsoft"', ROWS),
    "reordered": re.sub(r"(.+),(.+),(.+)", r"\3,\2,\1", CLEAN),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title rows": 'Fruit, 5" wide, by yellowness, symmetry\n\n' + CLEAN,
    "other spellings": CLEAN.replace("0.9", "+9E-1").replace("0.25", " .25 ").replace(",1\n", ",1.0\n"),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_files_as_people_save_them(name):
    x, y = fruit_data.load(save(SAME_AS_CLEAN[name]))
    assert x.tolist() == FEATURES
    assert y.tolist() == LABELS


@pytest.mark.parametrize("content", [CLEAN + "1.250,0,1", EUROPEAN + "1,250;0;1"])
def test_other_cells_settle_the_decimal_mark(content):
    assert fruit_data.load(save(content))[0][-1, 0] == 1.25


REFUSED = {
    "the file is empty": " \n",
    "not UTF-8 text": CLEAN.encode("utf-16"),
    'save it as "CSV UTF-8"': CLEAN.encode("utf-16-le"),
    "no header": ROWS,
    "line 1: no column named 'target'": CLEAN.replace("target", "kind"),
    "line 1: more than one column named 'target'": CLEAN.replace("target", "target,Target"),
    "too few rows: found 0": HEADER,
    "too few rows: found 4, need at least 5": HEADER + "0,0,0\n" * 4,
    "line 7: symmetry is '', a blank cell": CLEAN + "0.5, ,1",
    "line 7: target is '', a blank cell": CLEAN + "0.5,0.5",
    "line 7: yellowness is 'ripe', not a finite number": CLEAN + "ripe,0.5,1",
    "line 7: symmetry is 'nan', not a finite number": CLEAN + "0.5,nan,1",
    "line 7: symmetry is '-inf', not a finite number": CLEAN + "0.5,-inf,1",
    "line 7: symmetry is '1e999', beyond": CLEAN + "0.5,1e999,1",
    "line 7: target is '2', but a label must be 0 or 1": CLEAN + "0.5,0.5,2",
    "line 10: target is '0.5', but a label": "Title\n\n" + CLEAN + "\n0.5,0.5,0.5",
    "line 9: target is '-1', but a label": CLEAN.replace("target", "target,note") + '0,0,0,"a\nb"\n0,0,-1,c',
    "line 7: yellowness is '1,250', which could be decimals or thousands": CLEAN + '"1,250",0.5,1',
    "line 7: yellowness is '1.250', which could be decimals or thousands": EUROPEAN + "1.250;0,5;1",
    "Expected 3 fields in line 8, saw 5": "Title\n" + CLEAN + "0,5,0,5,1",
    "stray quote": CLEAN + '"0.5,0.5,1',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_gets_one_line_naming_the_cause(cause):
    assert cause in refusal("--data", save(REFUSED[cause]))

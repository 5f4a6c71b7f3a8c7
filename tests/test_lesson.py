"""The notebook runs with its solutions, and each check fails a blank exercise and a plausible mistake."""

import json
import re

import pytest
from paths import ROOT

from microtorch.autograd import GradcheckError

CELLS = json.loads((ROOT / "lessons" / "build_autograd.ipynb").read_bytes())["cells"]
SOLUTIONS = re.split(r"# %% Step \d\n", (ROOT / "lessons" / "solutions.py").read_text())[1:]
MISTAKES = [
    ("grad * b.value, grad * a.value", "grad * a.value, grad * b.value"),
    ("grads.get(parent, 0) + share", "share"),
    ("keepdims=True", "keepdims=False"),
    ("b.value.T", "b.value"),
    (" / losses.size", ""),
    ("value - learning_rate", "value + learning_rate"),
]


def run(answers, first_graded=0):
    """Run the notebook as far as there are `answers`. None leaves an exercise blank."""
    scope, step = {}, -1
    for cell in CELLS:
        code, tags = "".join(cell["source"]), cell["metadata"].get("tags", [])
        if "exercise" in tags:
            if (step := step + 1) == len(answers):
                return
            code = answers[step] or code
        if cell["cell_type"] == "code":
            if "check" in tags and step < first_graded:
                code = re.sub(r"(?m)^check_.*", "", code)
            exec(code, scope)


def test_the_solutions_pass_every_step(capsys):
    run(SOLUTIONS)
    assert capsys.readouterr().out.count("passed.") == len(SOLUTIONS) == 6
    assert not any(cell.get("outputs") for cell in CELLS)


@pytest.mark.parametrize("step", range(len(SOLUTIONS)))
def test_a_blank_exercise_and_a_wrong_answer_fail(step):
    with pytest.raises(NotImplementedError):
        run([*SOLUTIONS[:step], None], step)
    with pytest.raises((GradcheckError, AssertionError)):
        run([*SOLUTIONS[:step], SOLUTIONS[step].replace(*MISTAKES[step])], step)

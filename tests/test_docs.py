"""The docs are true: snippets run, quotations are the real source, links lead somewhere, and lists are complete."""

import doctest
import importlib
import inspect
import operator
import os
import pydoc
import re
import shutil
from pathlib import Path

import pytest
from public_api import MARK, PAGE, listing, namespaces, offered

import microtorch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- quoted from (\S+) -->\n)?^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_snippets_run_and_quotations_are_exact(page, tmp_path, monkeypatch):
    """With MICROTORCH_REDRAW=1, this also renews docs/pictures from the pictures that the snippets draw."""
    text, scope = page.read_text(), {"__name__": "__main__"}
    if "viz.draw(" in text and not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    if "torch.compile" in text:
        pytest.importorskip("numba")
    monkeypatch.chdir(tmp_path)
    for source, kind, code in BLOCK.findall(text):
        if source:
            assert code in (ROOT / source).read_text()
        elif kind == "python":
            exec(compile(code, page.name, "exec"), scope)
        else:
            test = doctest.DocTestParser().get_doctest(code, scope, page.name, page.name, 0)
            assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test, clear_globs=False).failed
            scope = test.globs
    for name in re.findall(r"pictures/(\w+\.svg)", text):
        assert (tmp_path / name).exists()
        if os.environ.get("MICROTORCH_REDRAW"):
            shutil.copy(tmp_path / name, ROOT / "docs" / "pictures")


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "path", [path for path in ROOT.glob("microtorch/**/*.py") if ">>> " in path.read_text()], ids=lambda path: path.name
)
def test_docstring_examples_run(path):
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    failed, attempted = doctest.testmod(module)
    assert attempted == path.read_text().count(">>> ") and not failed


def test_the_most_used_names_have_an_example():
    names = """tensor zeros arange linspace from_numpy randn cat stack matmul reshape unsqueeze sum mean max argmax
    softmax where no_grad Tensor.backward autograd.grad nn.Module nn.Linear nn.Sequential nn.ReLU nn.Conv2d nn.MaxPool2d
    nn.BatchNorm2d nn.LayerNorm nn.Dropout nn.Embedding nn.LSTM nn.MSELoss nn.CrossEntropyLoss optim.SGD optim.Adam"""
    assert [name for name in names.split() if ">>> " not in operator.attrgetter(name)(microtorch).__doc__] == []


def test_the_compatibility_page_lists_exactly_what_is_offered():
    assert PAGE.read_text().partition(MARK)[2] == listing(microtorch), "run: python tests/support/public_api.py"


def test_every_public_name_has_a_docstring():
    spaces = [*namespaces(microtorch).values(), microtorch.nn.Module, microtorch.viz]
    public = [(name, value) for space in spaces for name, value in offered(space).items()]
    documented = (inspect.isfunction, inspect.isclass, inspect.isdatadescriptor)
    assert [name for name, value in public if any(kind(value) for kind in documented) and not value.__doc__] == []


def lines_in(folder):
    return sum(path.read_text().count("\n") for path in (ROOT / folder).rglob("*.py"))


def test_the_readme_says_how_large_the_engine_and_the_rest_are():
    engine, rest = re.search(
        r"about (\d+) lines.*?about ([\d,]+)\slines", (ROOT / "README.md").read_text(), re.S
    ).groups()
    assert lines_in("microtorch/engine") == pytest.approx(int(engine), rel=0.05)
    assert lines_in("microtorch") - int(engine) == pytest.approx(int(rest.replace(",", "")), rel=0.1)


def test_the_tour_assigns_every_file_of_the_engine():
    tour = (ROOT / "docs" / "tour.md").read_text()
    assert all(f"engine/{path.name})" in tour for path in (ROOT / "microtorch" / "engine").glob("[a-z]*.py"))


def test_help_shows_tensors_and_not_arrays():
    public = [value for space in namespaces(microtorch).values() for value in offered(space).values()]
    assert "(input: 'Tensor', other: 'Tensor') -> 'Tensor'" in pydoc.render_doc(microtorch.mul)
    assert [one for one in public if inspect.isfunction(one) and "'Array'" in str(inspect.signature(one))] == []

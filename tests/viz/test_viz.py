"""Graphs as text and as pictures."""

import shutil
import sys
from xml.etree import ElementTree

import pytest

import microtorch as torch
from microtorch import nn, viz

needs_dot = pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")


def example(device="cpu"):
    a, b = (torch.tensor(value, requires_grad=True, device=device) for value in (2.0, [3.0, -1.0]))
    return (a * b + a).sum(), {"a": a, "b": b}


def svg_texts(graph):
    return [element.text for element in ElementTree.fromstring(graph.pipe(format="svg")).iterfind(".//{*}text")]


def test_text_gives_ops_shapes_values_and_gradients(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    assert viz.text(*example(device)).splitlines() == [
        "node             shape  value    gradient",
        "a                []     2        4",
        "b                [2]    [3, -1]  [2, 2]",
        "%2 = mul(a, b)   [2]    [6, -2]  [1, 1]",
        "%3 = add(%2, a)  [2]    [8, 0]   [1, 1]",
        "%4 = sum(%3)     []     8        1",
    ]


def test_constants_are_shown():
    a, x = torch.tensor(2.0, requires_grad=True), torch.ones(3, 3)
    lines = viz.text(((1 - a * 3) * torch.tensor([0.5, 2, 1]) @ x + x[0]).clamp(max=6), {"a": a}).splitlines()
    calls = ["mul(a, 3)", "sub(1, %1)", "mul(%2, [0.5, 2, 1])", "matmul(%3, const[3, 3])", "add(%4, const)"]
    assert all(f"= {call} " in line for call, line in zip(calls, lines[2:])) and "(%5, 6) " in lines[-1]
    assert "label=3 " in viz.draw(a * 3).source or '("3")' in viz.draw(a * 3).source


def test_without_graphviz_a_notebook_gets_mermaid(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    a = torch.tensor(2.0, requires_grad=True)
    source = viz.draw(a * 3, {'<b>"a"</b>': a})._repr_mimebundle_(include=None, exclude=None)["text/vnd.mermaid"]
    assert [line for line in source.splitlines() if not line.startswith("style")] == [
        "flowchart LR",
        'n0("#60;b#62;#34;a#34;#60;#47;b#62;<br>value 2<br>grad 3")',
        'n1("mul<br>value 6<br>grad 1")',
        'c1_1("3")',
        "n0 --> n1",
        "c1_1 --> n1",
    ]
    assert viz.draw(a * 3, path=tmp_path / "graph.mmd").source == (tmp_path / "graph.mmd").read_text()
    with pytest.raises(ImportError, match="pip install graphviz"):
        viz.draw(a * 3, path=tmp_path / "graph.svg")


def test_looking_changes_nothing():
    loss, names = example()
    calls = []
    names["a"].register_hook(calls.append)
    viz.text(loss)
    assert names["a"].grad is None and not calls
    loss.backward()
    assert names["a"].grad.item() == 4


def test_a_module_names_its_parameters_and_large_values_are_left_out():
    model = nn.ModuleDict({"memory": nn.LSTM(3, 4), "head": nn.Linear(4, 1)})
    lines = viz.text(model.head(model.memory(torch.ones(5, 2, 3))[0]).mean(), model).splitlines()
    assert lines[1].split() == ["memory.weight_ih_l0", "[16,", "3]"]
    assert any("= lstm(memory.weight_ih_l0, memory.weight_hh_l0" in line for line in lines)


def test_a_big_graph_is_cut_off_with_a_note():
    x = y = torch.tensor(1.0, requires_grad=True)
    for _ in range(5000):
        y = y + x
    lines = viz.text(y, max_nodes=10).splitlines()
    assert len(lines) == 12 and "4,991 more nodes" in lines[-1]
    assert "4,901 more nodes" in viz.draw(y).source


def test_a_freed_graph_and_an_overwritten_value_are_not_misreported():
    x = torch.tensor(1.0, requires_grad=True)
    y = x + 1
    y *= 10
    assert [line.split()[-2:] for line in viz.text(y).splitlines()[1:]] == [["1", "10"], ["2", "10"], ["20", "1"]]
    x.detach().add_(1)  # so that x + 1 can no longer be worked out
    assert viz.text(y).splitlines()[2].split()[-2:] == ["[]", "10"]
    y.backward()
    assert "retain_graph=True" in viz.text(y)
    with pytest.raises(ValueError, match="requires_grad"):
        viz.text(x.detach())


@needs_dot
@pytest.mark.parametrize(
    "name", ['say "hi"', "<b>bold</b>", "a|{b}", "back\\n\\", "&lt; & \\N", '"]; x -> y [label="', "é→"]
)
def test_names_stay_text(name):
    x = torch.tensor(1.0, requires_grad=True)
    assert svg_texts(viz.draw(x.exp(), {name: x})) == [name, "value 1", "grad 2.718", "exp", "value 2.718", "grad 1"]


@needs_dot
def test_pictures_are_saved_and_shown_inline(tmp_path):
    for suffix, start in ((".PNG", b"\x89PNG"), (".svg", b"<?xml"), (".dot", b"digraph")):
        graph = viz.draw(*example(), tmp_path / f"graph{suffix}")
        assert (tmp_path / f"graph{suffix}").read_bytes().startswith(start)
    assert len(list(tmp_path.iterdir())) == 3
    assert "<svg" in graph._repr_mimebundle_()["image/svg+xml"]
    with pytest.raises(ValueError, match=r"\.svg"):
        viz.draw(*example(), tmp_path / "graph")

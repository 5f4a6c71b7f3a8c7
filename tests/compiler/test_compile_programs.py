"""The parity programs again, with the body of each training loop moved into a compiled function."""

import ast
import re

import pytest
from both import assert_same, load_as, outcome
from paths import PARITY

import microtorch

pytest.importorskip("numba")
FILES = [PARITY / name for name in ("programs.py", "tutorials.py")]
CASES = [(path, name) for path in FILES for name in re.findall(r"^def (case_\w+)", path.read_text(), re.MULTILINE)]
MUST_COMPILE = ("linear_regression", "logistic", "batchnorm", "cnn_with", "lstm_forecast", "pinn", "custom_functions")


def names(nodes, context):
    found = (node for root in nodes for node in ast.walk(root))
    return [node.id for node in found if isinstance(node, ast.Name) and isinstance(node.ctx, context)]


def compile_loops(tree):
    """Turn `for ...: A; B`, where A trains and B only logs, into `for ...: results = compiled(A)(); B`."""
    for case in (node for node in tree.body if isinstance(node, ast.FunctionDef)):
        for loop in [node for node in ast.walk(case) if isinstance(node, ast.For)]:
            texts = [ast.unparse(statement) for statement in loop.body]
            trains = [at for at, text in enumerate(texts) if re.search(r"\.backward\(|opt\w*\.step\(\)|grad", text)]
            body = loop.body[: max(trains, default=-1) + 1]
            jumps = (ast.Continue, ast.Break, ast.Return)
            if ".backward(" not in "".join(texts) or any(
                isinstance(node, jumps) for root in body for node in ast.walk(root)
            ):
                continue
            if any(
                isinstance(statement, ast.For) and ".backward(" in text for statement, text in zip(loop.body, texts)
            ):
                continue
            inside = set(names(body, ast.Store))
            given = sorted(
                name for name in inside if names([case], ast.Store).count(name) > names(body, ast.Store).count(name)
            )
            kept = sorted(
                name
                for name in inside
                if names([case], ast.Load).count(name) > names(body, ast.Load).count(name) or name in given
            )
            results, arguments = f"[{', '.join(kept)}]", ", ".join(f"{name}=None" for name in given)
            definition, call = ast.parse(
                f"def _step({arguments}): return {results}\n{results} = _compiled(_step)(**_chosen(locals(), {given}))"
            ).body
            definition.body[:0] = body
            loop.body[: len(body)] = [definition, call]
    return ast.parse(ast.unparse(tree))  # with a line for each statement


@pytest.mark.parametrize(("path", "name"), CASES, ids=[name for _, name in CASES])
def test_compiled_loops_give_the_same_results(path, name, monkeypatch):
    monkeypatch.setattr(microtorch.cuda, "is_available", lambda: False)
    plain, rewritten, made = load_as(microtorch, path), load_as(microtorch, path, compile_loops), {}

    def compiled(step):
        key = (step.__code__, *map(id, step.__closure__ or ()))
        return made.setdefault(key, microtorch.compile(step))

    rewritten.update(
        _compiled=compiled, _chosen=lambda scope, wanted: {one: scope[one] for one in wanted if one in scope}
    )
    want = outcome(microtorch, plain[name])
    assert_same(outcome(microtorch, rewritten[name]), want, plain["RTOL"], plain["ATOL"])
    if any(part in name for part in MUST_COMPILE) and path.name == "programs.py":
        assert any(variant.source for step in made.values() for variant in step.dispatcher.variants)

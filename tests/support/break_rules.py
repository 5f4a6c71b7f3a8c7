"""Measure the gradient checks: break each derivative rule in turn, and see whether the op table notices.

    python tests/support/break_rules.py

Each rule is negated, and then scaled by 1.01. One that is zero everywhere gives that multiple of the incoming
gradient instead. Exits with 1 unless every break is caught.
"""

import contextlib
import gc
import sys
from collections import defaultdict
from unittest import mock

from paths import ROOT

sys.path.insert(0, str(ROOT / "tests"))

import conftest  # noqa: F401  (the fake CuPy, and the settings that the test suite uses)
import hypothesis
from op_table import ROWS
from table_tools import Draw

import microtorch
from microtorch.autograd import GradcheckError
from microtorch.engine.op import Op
from microtorch.extensions import inplace
from microtorch.extensions.joint import JointOp
from microtorch.extensions.sparse import SparseGradient, dense
from microtorch.testing.point import check_at

FACTORS = (-1.0, 1.01)


def changed(rule, change):
    def broken(grad, *saved):
        result = rule(grad, *saved)
        if isinstance(result, SparseGradient):
            return SparseGradient(change(result.values, grad), result.index, result.shape)
        return change(dense(result), grad)

    return broken


def plain_rule(owner, name):
    return lambda change: mock.patch.object(owner, name, changed(getattr(owner, name), change))


def joint_rule(op, position):
    def tamper(change):
        forward = op.forward

        def broken_forward(*args):
            out, backward = forward(*args)

            def broken(grad, needed):
                shares = list(backward(grad, needed))
                if position < len(shares) and needed[position]:
                    shares[position] = change(shares[position], grad)
                return shares

            return out, broken

        return mock.patch.object(op, "forward", broken_forward)

    return tamper


def all_rules():
    """For each rule, a function that takes `change(result, grad)` and gives a context in which that applies."""
    rules = {f"write({name})": plain_rule(inplace, name) for name in ("_written", "_erased")}
    for op in (item for item in gc.get_objects() if issubclass(type(item), Op)):
        if isinstance(op, JointOp):
            code = op.forward.__code__
            names = code.co_varnames[: code.co_argcount + bool(code.co_flags & 4)]  # with the name of any *args
            wanted = [name for name in names if op.forward.__annotations__[name] == "Array"]
            wanted = [name for name in wanted if (op.name, name) != ("cross_entropy", "target")]  # class indices
            rules |= {f"{op.name}({name})": joint_rule(op, names.index(name)) for name in wanted}
        for rule in op.rules:
            assert f"{op.name}(argument {rule.input})" not in rules
            rules[f"{op.name}(argument {rule.input})"] = plain_rule(rule, "call")
    return rules


def check(row, device):
    @hypothesis.settings(phases=[hypothesis.Phase.generate], report_multiple_bugs=False)
    @hypothesis.given(hypothesis.strategies.data())
    def test(data):
        arguments, make = row.draw(Draw(data.draw, device))
        check_at(make(microtorch), arguments)

    test()


def survey(rules):
    """Which rows use each rule, and the rules that ever gave anything but zeros."""
    users, nonzero, current = defaultdict(dict), set(), None

    def noting(name):
        def note(result, grad):
            users[name][current] = None
            if name not in nonzero and (result != 0).any():
                nonzero.add(name)
            return result

        return note

    with contextlib.ExitStack() as stack:
        for name, tamper in rules.items():
            stack.enter_context(tamper(noting(name)))
        for place, row in enumerate(ROWS):
            if row.is_composed:
                continue
            current = place, "cuda" if row.variant == "device" else "cpu"
            check(row, current[1])
    return users, nonzero


def main():
    rules, missed = all_rules(), []
    users, nonzero = survey(rules)
    for name, tamper in rules.items():
        for factor in FACTORS:
            try:
                with tamper(lambda result, grad, by=factor, name=name: (result if name in nonzero else grad) * by):
                    for place, device in users[name]:
                        check(ROWS[place], device)
                missed.append(f"{name} times {factor}")
            except GradcheckError:
                pass
    breaks = len(rules) * len(FACTORS)
    print(
        *(f"not caught: {name}\n" for name in missed),
        f"{breaks - len(missed)} of {breaks} breaks in {len(rules)} rules were caught",
        sep="",
    )
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())

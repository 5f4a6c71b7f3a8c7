"""Likely bugs get PyTorch's warnings, at the user's line; correct code gets none."""

import warnings

import pytest

import microtorch

LIKELY_BUGS = """(x * 2).grad; x.view(3, 2).grad; F.softmax(x); F.log_softmax(x); x[0, 0].std(); x[:1].var(0)
x.var(correction=6); x[:0].std(); torch.std(x[0, 0])
torch.tensor(x); F.dropout2d(x[None]); F.mse_loss(x, x[0]); F.l1_loss(x[0], x)"""
CORRECT = """x.grad; x.detach().grad; retained(x * 2).grad; F.softmax(x, 1); x[0, 0].std(unbiased=False); x.var(0)
F.dropout2d(x[None, None]); torch.testing.assert_close(x, x); torch.nn.utils.rnn.pack_padded_sequence(x, lengths)"""


def retained(tensor):
    tensor.retain_grad()
    return tensor


def warnings_of(library, code):
    scope = {"torch": library, "F": library.nn.functional, "retained": retained, "lengths": library.tensor([2, 1, 1])}
    scope["x"] = library.rand(2, 3, requires_grad=True)
    with warnings.catch_warnings(record=True, action="always") as caught:
        eval(compile(code, "program.py", "eval"), scope)
    return caught


@pytest.mark.parametrize("code", LIKELY_BUGS.replace("\n", "; ").split("; "))
def test_a_likely_bug_gets_one_warning_at_its_line(code):
    assert [(one.category, one.filename) for one in warnings_of(microtorch, code)] == [(UserWarning, "program.py")]


@pytest.mark.parametrize("code", LIKELY_BUGS.replace("\n", "; ").split("; "))
def test_pytorch_warns_of_it_too(code, torch, exact_torch):
    assert UserWarning in [one.category for one in warnings_of(torch, code)]


@pytest.mark.parametrize("code", CORRECT.replace("\n", "; ").split("; "))
def test_correct_code_gets_none(code):
    assert warnings_of(microtorch, code) == []


@pytest.mark.parametrize("hook", ["__torch_function__", "__torch_dispatch__"])
def test_a_tensor_hook_that_would_be_ignored_is_refused(hook):
    with pytest.raises(NotImplementedError, match=hook):
        type("Logged", (microtorch.Tensor,), {hook: classmethod(lambda *args: None)})

"""Running the same code under microtorch and PyTorch, and comparing what comes out."""

import ast
import builtins
import importlib
import warnings
from pathlib import Path

import numpy as np


def load_as(library, path, rewrite=lambda tree: tree):
    """The globals of a file that says `import torch`, run with `library` in its place."""

    def redirected(name, globals=None, locals=None, fromlist=(), level=0):
        if name.split(".")[0] != "torch":
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = importlib.import_module(library.__name__ + name.removeprefix("torch"))
        return module if fromlist else library

    scope = {"__name__": Path(path).stem, "__builtins__": {**vars(builtins), "__import__": redirected}}
    exec(compile(rewrite(ast.parse(Path(path).read_text())), str(path), "exec"), scope)
    return scope


def plain(value):
    """A result in built-in types and NumPy arrays."""
    if hasattr(value, "requires_grad"):
        return {"values": np.array(value.detach().cpu().numpy()), "requires_grad": value.requires_grad}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def outcome(library, function):
    """What `function()` returns after seeding, or the built-in class of what it raises."""
    library.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*encountered in", RuntimeWarning)  # NumPy's must never reach a user
        try:
            return plain(function())
        except Exception as error:
            return Raised(error)


class Raised:
    def __init__(self, error):
        self.error = error
        self.kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")

    def __eq__(self, other):
        return isinstance(other, Raised) and self.kind is other.kind

    def __repr__(self):
        return f"{self.kind.__name__}({str(self.error)[:200]!r})"


def assert_same(got, want, rtol=1e-4, atol=1e-5, where="result"):
    """Compare two `plain` results: structure, shapes, dtypes and values."""
    if isinstance(got, Raised) and got != want:
        raise AssertionError(f"{where}: {got} instead of {want}") from got.error
    assert type(got) is type(want), f"{where}: {got!r} instead of {want!r}"
    if isinstance(want, dict):
        assert list(got) == list(want), where
        for key in want:
            assert_same(got[key], want[key], rtol, atol, f"{where}[{key!r}]")
    elif isinstance(want, list):
        assert len(got) == len(want), where
        for position, pair in enumerate(zip(got, want)):
            assert_same(*pair, rtol, atol, f"{where}[{position}]")
    elif isinstance(want, (np.ndarray, np.generic, float)):
        exact = np.asarray(want).dtype.kind != "f"
        np.testing.assert_allclose(got, want, 0 if exact else rtol, 0 if exact else atol, err_msg=where, strict=True)
    else:
        assert got == want, f"{where}: {got!r} instead of {want!r}"

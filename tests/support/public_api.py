"""The names that microtorch offers, and PyTorch's parameters for each."""

import ast
import functools
import importlib
import inspect
import pkgutil
import textwrap
from pathlib import Path

from paths import ROOT

NAMESPACES = """nn nn.functional nn.init nn.utils nn.utils.rnn optim optim.lr_scheduler autograd autograd.functional
nn.parallel utils.data distributed distributions cuda accelerator backends.mps serialization testing linalg func amp"""


def namespaces(library):
    """Each public namespace by its dotted name."""
    found = {"": library, "Tensor": library.Tensor}
    return found | {name: importlib.import_module(f"{library.__name__}.{name}") for name in NAMESPACES.split()}


def offered(namespace):
    """The public names of a module or class, without the modules and helpers that it merely imports."""
    names = getattr(namespace, "__all__", None) or [name for name in dir(namespace) if not name.startswith("_")]
    found = {name: getattr(namespace, name) for name in names}
    imported = ("annotations", "TYPE_CHECKING")
    return {name: value for name, value in found.items() if not inspect.ismodule(value) and name not in imported}


@functools.cache
def _stubs(torch):
    """PyTorch's compiled functions have no signatures, but its type stubs describe them."""
    found = {}
    for file, owner in (("_VariableFunctions", ""), ("_nn", "nn.functional"), ("__init__", "Tensor")):
        body = ast.parse((Path(torch.__file__).parent / "_C" / f"{file}.pyi").read_text()).body
        if owner == "Tensor":
            body = next(node for node in body if getattr(node, "name", "") == "TensorBase").body
        for node in body:
            if isinstance(node, ast.FunctionDef):
                found.setdefault((owner, node.name), []).append(_from_stub(node.args))
    return found


def _from_stub(args):
    def value(node):
        try:
            return ast.literal_eval(node)
        except ValueError:
            return inspect.Parameter.empty if node is None else ...

    kinds = inspect.Parameter
    positional = args.posonlyargs + args.args
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    parameters = [(arg.arg, kinds.POSITIONAL_OR_KEYWORD, value(default)) for arg, default in zip(positional, defaults)]
    parameters += [(args.vararg.arg, kinds.VAR_POSITIONAL, kinds.empty)] if args.vararg else []
    return parameters + [(arg.arg, kinds.KEYWORD_ONLY, value(d)) for arg, d in zip(args.kwonlyargs, args.kw_defaults)]


def parameters(function):
    """(name, kind, default) for each parameter."""
    return [(one.name, one.kind, one.default) for one in inspect.signature(function).parameters.values()]


def pytorch_overloads(torch, owner, name, function):
    """Each way that PyTorch's callable may be called; an empty list if PyTorch does not say."""
    stubs = _stubs(torch)
    if inspect.isbuiltin(function) or inspect.ismethoddescriptor(function):
        return stubs.get((owner, name)) or ([] if owner == "linalg" else stubs.get(("", name), []))
    if "if_false" in (closure := inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}):
        function = closure["if_false"]  # PyTorch picks between two functions by `return_indices`
    try:
        return [parameters(function)]
    except ValueError:
        return []


PAGE = ROOT / "docs" / "compatibility.md"
MARK = "<!-- `python tests/support/public_api.py` writes the rest of this page. -->\n"


def listing(library):
    """The compatibility page's list of names."""
    spaces = namespaces(library) | {"nn.Module": library.nn.Module}
    paragraphs = [
        f"**{f'`{owner}`' if owner else 'Top level'}:** "
        + ", ".join(f"`{name}`" for name in sorted(offered(space), key=str.lower))
        for owner, space in spaces.items()
    ]
    return "".join(f"\n{textwrap.fill(paragraph, 120, break_long_words=False)}\n" for paragraph in paragraphs)


LEFT_OUT = ROOT / "microtorch" / "compat" / "left_out.txt"


def left_out(library, torch):
    """PyTorch's public names that `library` lacks, which tell a missing name from a misspelt one."""
    ours, theirs = (namespaces(one) | {"nn.Module": one.nn.Module} for one in (library, torch))
    entries = []
    for owner, space in theirs.items():
        names = {*dir(space), *(one.name for one in pkgutil.iter_modules(getattr(space, "__path__", [])))}
        missing = sorted(name for name in names - set(dir(ours[owner])) if not name.startswith("_"))
        entries.append(textwrap.fill(" ".join([f"torch.{owner}".rstrip("."), *missing]), 120, break_long_words=False))
    return "\n\n".join(entries) + "\n"


if __name__ == "__main__":
    import torch

    import microtorch

    LEFT_OUT.write_text(left_out(microtorch, torch))
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + listing(microtorch))

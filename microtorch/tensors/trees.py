"""Trees: values in nested dicts, lists and tuples."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from microtorch.tensors import Tensor


def leaves(tree: Any) -> list[Any]:
    """The values, in order."""
    if isinstance(tree, (dict, list, tuple)):
        return [leaf for child in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(child)]
    return [tree]


def tensors(tree: Any, what: str) -> list[Tensor]:
    """The values, which must be tensors."""
    for leaf in (found := leaves(tree)):
        if not isinstance(leaf, Tensor):
            raise RuntimeError(f"{what} must be tensors, or dicts, lists or tuples of them, not {type(leaf).__name__}")
    return found


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same form, with `function` of each value."""
    if isinstance(tree, dict):
        result = tree.copy()
        result.update({key: mapped(function, child) for key, child in tree.items()})
        return result
    if isinstance(tree, (list, tuple)):
        children = [mapped(function, child) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return function(tree)


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """A tree of the same form, holding `values`."""
    rest = iter(values)
    return mapped(lambda _: next(rest), tree)


def matched(given: Any, tree: Any, error: Exception, stretch: bool = False) -> list[Any]:
    """What `given` has for each value of `tree`. With `stretch`, one value may stand for a whole branch."""
    if isinstance(given, dict) and isinstance(tree, dict) and given.keys() == tree.keys():
        return [leaf for key in tree for leaf in matched(given[key], tree[key], error, stretch)]
    if isinstance(given, (list, tuple)) and isinstance(tree, (list, tuple)) and len(given) == len(tree):
        return [leaf for ours, theirs in zip(given, tree) for leaf in matched(ours, theirs, error, stretch)]
    if isinstance(given, (dict, list, tuple)) or (isinstance(tree, (dict, list, tuple)) and not stretch):
        raise error
    return [given] * len(leaves(tree))

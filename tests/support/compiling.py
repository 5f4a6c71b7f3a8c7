"""Running a scenario plainly and compiled."""

import random
import warnings

import numpy as np
from both import assert_same, outcome

import microtorch as torch
from microtorch import compiler, nn
from microtorch.compiler.dispatch import MOST_VARIANTS


def both_ways(scenario):
    """Run `scenario(wrap)` plainly and compiled, and compare. Returns the replays made and the warnings given."""
    made, given = [], []

    def compiling(function):
        made.append(torch.compile(function))
        return made[-1]

    def run(wrap):
        random.seed(0)
        np.random.seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", compiler.CompileWarning)
            result = scenario(wrap), torch.rand(2), random.random(), np.random.rand()
        given.extend(str(one.message) for one in caught if one.category is compiler.CompileWarning)
        return result

    want = outcome(torch, lambda: run(lambda function: function))
    assert isinstance(want, list), want
    assert_same(outcome(torch, lambda: run(compiling)), want, rtol=2e-4, atol=2e-5)
    dispatchers = [(one.forward if isinstance(one, nn.Module) else one).dispatcher for one in made]
    assert all(len(dispatcher.variants) <= MOST_VARIANTS for dispatcher in dispatchers)
    return sum(variant.source is not None for dispatcher in dispatchers for variant in dispatcher.variants), given

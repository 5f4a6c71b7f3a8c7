"""Random programs of ops, views, in-place writes and backward passes, run in step under both libraries."""

import warnings

import numpy as np
from both import assert_same, plain
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from program_lines import OPS, PICK, SEVERAL, VIEWS, WRITES, one_of

import microtorch


def extras(torch, device):
    """Custom Functions that keep what they need in each possible way, and a layer with several outputs."""

    def function(forward, backward):
        members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type("Custom", (torch.autograd.Function,), members)

    def wave(ctx, x):
        ctx.save_for_backward(y := x.tanh())
        return y

    def kept(ctx, x):
        ctx.result = x.tanh()
        return ctx.result

    def squash(ctx, x):
        ctx.mark_dirty(x.tanh_())
        ctx.save_for_backward(x)
        return x

    def pair(ctx, x, y):
        ctx.save_for_backward(*(outputs := ((x + y).sin(), (x + y).cos())))
        return outputs

    def pair_backward(ctx, for_sine, for_cosine):
        sine, cosine = ctx.saved_tensors
        return (for_sine * cosine - for_cosine * sine,) * 2

    def scaled(ctx, x, factors):  # the factor is no argument of its own, but its history counts once it is saved
        ctx.save_for_backward(factors[0])
        return x * factors[0]

    def tanh_backward(ctx, grad):
        return grad * (1 - ctx.saved_tensors[0] ** 2)

    torch.manual_seed(0)
    return {
        "Wave": function(wave, tanh_backward),
        "Squash": function(squash, tanh_backward),
        "Kept": function(kept, lambda ctx, grad: grad * (1 - ctx.result**2)),
        "Pair": function(pair, pair_backward),
        "Scaled": function(scaled, lambda ctx, grad: (grad * ctx.saved_tensors[0], None)),
        "lstm": torch.nn.LSTM(3, 3, dtype=torch.float64).to(device),
        "F": torch.nn.functional,
        "torch": torch,
    }


def gradient(leaf):
    return leaf.detach() * 0 if leaf.grad is None else leaf.grad


def machine(torch, device):
    scopes = {torch: extras(torch, "cpu"), microtorch: extras(microtorch, device)}

    class Programs(RuleBasedStateMachine):
        """Holds each tensor twice. A step that PyTorch refuses is skipped; one that it accepts must agree."""

        @initialize(seed=st.integers(0, 9))
        def start(self, seed):
            rng = np.random.default_rng(seed)
            arrays = [rng.normal(size=shape) for shape in ((3, 3), (3,), (3, 3), (2, 3, 3), ())]
            self.ours = [microtorch.tensor(x, device=device, requires_grad=at != 2) for at, x in enumerate(arrays)]
            self.theirs = [torch.tensor(x, requires_grad=at != 2) for at, x in enumerate(arrays)]
            self.leaves, self.ended = [0, 1, 3, 4], False
            for pool in (self.ours, self.theirs):
                pool += [pool[0] * 1, pool[3] + 1]

        def step(self, code, first, second, refusal_ends_it=False):
            def run(library, pool):
                scope = {"a": pool[-1 - first % len(pool)], "b": pool[-1 - second % len(pool)]}
                exec(code, scopes[library] | scope | {"pool": pool, "leaves": [pool[at] for at in self.leaves]})

            if self.ended:
                return
            try:
                with warnings.catch_warnings(action="ignore"):
                    run(torch, self.theirs)
            except (RuntimeError, IndexError):
                self.ended = refusal_ends_it  # PyTorch may have stopped half way
                return
            run(microtorch, self.ours)

        @rule(code=one_of(OPS) | one_of(VIEWS), a=PICK, b=PICK)
        def compute(self, code, a, b):
            self.step(f"pool.append({code})", a, b)

        @rule(code=one_of(SEVERAL), a=PICK, b=PICK)
        def compute_several(self, code, a, b):
            self.step(f"pool.extend({code})", a, b)

        @rule(a=st.integers(0, 3), factor=st.sampled_from([-1, 0.5, 3]))
        def hook(self, a, factor):
            # PyTorch gives None to the hook of an unused output, and may drop that of a view.
            if not self.theirs[-1 - a]._is_view():
                self.step(f"a.register_hook(lambda grad: None if grad is None else grad * {factor})", a, a)

        @rule(code=one_of(VIEWS), a=st.integers(0, 3))
        def view(self, code, a):
            self.step(f"pool.append({code})", a, a)

        @rule(code=one_of(WRITES), a=st.integers(0, 5), b=PICK, recorded=st.sampled_from([True, True, False]))
        def write(self, code, a, b, recorded):
            # Reading what the same call overwrites has no defined result in PyTorch, so `b` is copied.
            two_steps = "+=" in code or "*=" in code
            self.step(f"b = b.clone()\nwith torch.set_grad_enabled({recorded}): {code}", a, b, two_steps)

        @rule(a=PICK)
        def backward(self, a):
            weights = "torch.arange(a.numel(), device=a.device).view(a.shape).double().cos()"
            self.step(f"if a.requires_grad: a.backward({weights}, retain_graph=True)", a, a, refusal_ends_it=True)

        @rule(a=PICK, b=PICK)
        def recorded_gradient(self, a, b):
            gradients = "torch.autograd.grad(a.sin().sum(), leaves, create_graph=True, materialize_grads=True)"
            self.step(f"pool.append(sum((g * leaf).sum() for g, leaf in zip({gradients}, leaves)))", a, b)

        @invariant()
        def values_and_gradients_agree(self):
            if not self.ended:
                pools = (self.ours, self.theirs)
                got, want = (plain([pool, [gradient(pool[at]) for at in self.leaves]]) for pool in pools)
                assert_same(got, want, rtol=1e-6, atol=1e-6)

    return Programs


def test_random_programs_agree_with_pytorch(torch, device):
    budget = settings(max_examples=10 * settings().max_examples, stateful_step_count=25)
    run_state_machine_as_test(machine(torch, device), settings=budget)

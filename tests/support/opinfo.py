"""Run the test databases in PyTorch's wheel (op_db, module_db, optim_db) against microtorch. Needs expecttest.

Each sample runs under both libraries, on fresh copies with the same strides and seed. Exits 1 on the first three of:
  wrong    nothing is raised, but a value, shape, dtype, gradient or sharing of memory differs
  crash    PyTorch runs it; microtorch fails with an error from its insides
  refused  PyTorch runs it; microtorch raises an error of its own
  accepts  PyTorch raises; microtorch runs it
  class    both raise, but not the same class
"""

import argparse
import functools
import re
import sys
import traceback
import warnings
from collections import Counter, defaultdict

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.testing._internal.common_utils import set_rng_seed

import microtorch

DTYPES = torch.float32, torch.float64, torch.int64, torch.bool, torch.float16, torch.uint8
TOLERANCE = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-7}
MAX_ELEMENTS = 20_000
FAILURES = "wrong", "crash", "refused"
LAYOUTS = {"gaps": lambda a: np.stack([a, np.ones_like(a)], -1)[..., 0], "column-major": lambda a: a.copy("F")}
LEFT_OUT = "reduce=|'nuc'|add_bias_kv=True|add_zero_attn=True|proj_size=[1-9]"
KNOWN = [  # What docs/compatibility.md declares: a pattern for the entry, one for the --verbose line, and the reason.
    (r".*", r"refused: not offered: (complex|bfloat16|sparse)", "these tensors are left out"),
    (r"(new_)?empty(_like)?", r"wrong: out values", "empty gives zeros"),
    (r"topk|median|(arg)?sort", r"wrong: (out|out\[1\]|grad) values(?!.*stable=True).*\[ties\]", "order of ties"),
    (r".*[pP]ool.*|nn.(RNN|GRU|LSTM).*", r"class: RuntimeError", "wrong dimensions or state raise RuntimeError"),
    (r"_*r?pow_*|norm|.*normalize", r"wrong: grad\S* values.*float16", "sums and products round otherwise"),
    (r".*", r"refused: not offered: channels_last_3d", "so is the layout for 3-d convolution"),
    (r"scatter|norm.nuc|nn.MultiheadAttention|nn.LSTM", rf"refused: .*({LEFT_OUT})", "arguments left out"),
    (r"randn_like|bernoulli|.*dropout.*|.*l1_loss", r"refused: .*floating-point.*not (u?int|bool)", "they need floats"),
    (r"full(_like)?", r"refused: .*does not fit in uint8", "a negative number does not wrap round"),
    (r".*batch_norm.*", r"refused: .*not shape \[0\]", "it needs a dimension for the channels"),
    (
        r".*(mm|matmul_*|linear|tensordot)",
        r"refused: .*of bool tensors",
        "a product of bools is refused even if it is empty",
    ),
    (r".*\.elu", r"wrong: grad values .* instead of \[nan nan nan\]", "at nan, PyTorch's depends on the position"),
    (r".*\.(hardtanh|relu6)", r"wrong: grad values .* instead of \[0\.( 0\.)*\].*\[(9|128, 128)\]", "so do these"),
    (r".*attention", r"wrong: grad\S* values.*float16\[4, 4.*dropout_p=0.0", "PyTorch rounds its weights to float16"),
    (r"logaddexp|.*mish", r"wrong: gradgrad.* instead of \[nan( nan)+\]", "PyTorch's formula overflows there"),
    (r".*(interpolate.bi.*|adaptive_avg_pool1d)", r"refused: .*floating-point.*not (u?int|bool)", "they need floats"),
    (r"unfold", r"wrong: shares memory.* gaps$", "of a NumPy array with gaps, it is a read-only copy"),
    (r"(linalg\.)?(svd|eigh)", r"wrong: out\[[012]\] values", "a singular vector or eigenvector may have either sign"),
    (r"cholesky_(solve|inverse)", r"wrong: grad\S* values \[0\. 0\. 0\.\]", "the triangle that is not read gets zero"),
    (r"digamma", r"wrong: grad", "at and near its poles"),
    (r"linalg\.(vector_)?norm.*", r"wrong: grad.*(float16|instead of \[ *nan)", "PyTorch overflows or gives nan"),
    (r"linalg\..*", r"refused: .*not torch.float16", "even an empty float16 matrix is not factorised"),
    (r"LBFGS", r"wrong: step.* values.*float32 ", "rounding adds up over its inner steps; float64 is checked"),
]
CALLS = {  # Entries whose samples are not laid out like the arguments of the function that they are named after.
    "einsum": lambda lib, tensors, equation: lib.einsum(equation, tensors),
    "where": lambda lib, x, condition, other, **kw: lib.where(condition, x, other, **kw),
    "normal.in_place": lambda lib, x, *args, **kw: x.normal_(*args, **kw),
    "normal.number_mean": lambda lib, std, mean, *args, **kw: lib.normal(mean, std, *args, **kw),
    "uniform": lambda lib, x, *args, **kw: x.uniform_(*args, **kw),
    "exponential": lambda lib, x, *args, **kw: x.exponential_(*args, **kw),
    "fill": lambda lib, x, *args, **kw: x.clone().fill_(*args, **kw),
    "zero_": lambda lib, x: x.clone().zero_(),
    "__rdiv__": lambda lib, x, other: x.__rtruediv__(other),
    "T": lambda lib, x: x.T,
    "mT": lambda lib, x: x.mT,
    "nn.functional.embedding": lambda lib, weight, index, **kw: lib.nn.functional.embedding(index, weight, **kw),
}


def find(lib, path):
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), lib)


def leaves(value, kind=object):
    """The items of this kind in nested lists, tuples and dicts."""
    if isinstance(value, (list, tuple, dict)):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in leaves(item, kind)]
    return [value] if isinstance(value, kind) else []


def convert(lib, value, layout=None):
    """A copy of `value` for `lib`. A tensor keeps its strides, unless one of LAYOUTS is named."""
    if isinstance(value, torch.Tensor):
        convert(lib, (value.dtype, value.layout))  # raises if they are not offered
        array = value.detach().numpy()
        if layout and array.ndim and array.size:
            array = LAYOUTS[layout](array)
        elif array.size:
            span = 1 + sum((size - 1) * step for size, step in zip(value.shape, value.stride()))
            memory = value.detach().as_strided([span], [1]).numpy().copy()
            array = np.lib.stride_tricks.as_strided(memory, array.shape, array.strides)
        return lib.from_numpy(array).requires_grad_(value.requires_grad)
    if isinstance(value, (torch.dtype, torch.memory_format, torch.layout, complex)) and lib is not torch:
        name = "complex" if isinstance(value, complex) else str(value).removeprefix("torch.")
        if not hasattr(lib, name) or isinstance(getattr(lib, name), microtorch.arrays.dtypes.Absent):
            raise NotImplementedError(f"not offered: {name}")
        return getattr(lib, name, value)
    if isinstance(value, torch.device):
        return lib.device(str(value))
    if isinstance(value, torch.nn.TransformerEncoderLayer):  # built anew; its weights come with the state dict
        heads, biased = value.self_attn, value.linear1.bias is not None
        sizes = heads.embed_dim, heads.num_heads, value.linear1.out_features, value.dropout.p
        rest = convert(lib, value.activation), value.norm1.eps, heads.batch_first, value.norm_first, biased
        return lib.nn.TransformerEncoderLayer(*sizes, *rest)
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return lib.nn.utils.rnn.PackedSequence(*convert(lib, tuple(value)))
    if isinstance(value, dict):
        return {key: convert(lib, item, layout) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(convert(lib, item, layout) for item in value)
    return find(lib.nn.functional, getattr(value, "__name__", "")) or value if callable(value) else value


def show(value):
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype)[6:]}{list(value.shape)}"
    if isinstance(value, dict):
        return ", ".join(f"{key}={show(item)}" for key, item in value.items())
    return f"({', '.join(map(show, value))})" if isinstance(value, (list, tuple)) else repr(value)[:40]


def record(lib, name, value):
    items = [x.detach().clone().numpy() if isinstance(x, lib.Tensor) else x for x in leaves(value)]
    return {f"{name}[{i}]" if len(items) > 1 else name: item for i, item in enumerate(items)}


def observe(lib, outputs, inputs):
    """The outputs, the gradients of a random projection of them, and in float64 the gradients of those."""
    results, random = record(lib, "out", outputs), np.random.default_rng(0)
    outputs, inputs = leaves(outputs, lib.Tensor), leaves(inputs, lib.Tensor)
    results["requires_grad"] = [y.requires_grad for y in outputs]
    results["views"] = {at for at, y in enumerate(outputs) if y.requires_grad and y.numel() and y._base is not None}
    sharing = [np.may_share_memory(y.detach().numpy(), x.detach().numpy()) for y in outputs for x in inputs]
    results |= record(lib, "input afterwards", inputs) | {"shares memory": any(sharing)}
    inputs = [x for x in inputs if x.requires_grad]
    twice = all(x.dtype == lib.float64 for x in inputs)
    for name in ["grad", "gradgrad"][: 1 + twice] if inputs else []:
        weights = [lib.tensor(random.uniform(0.5, 1.5, tuple(y.shape))).to(y.dtype) for y in outputs]
        pairs = [(y, weight) for y, weight in zip(outputs, weights) if y.requires_grad]
        ys, weights, again = [y for y, _ in pairs], [weight for _, weight in pairs], twice and name == "grad"
        try:
            grads = lib.autograd.grad(ys, inputs, weights, allow_unused=True, create_graph=again) if ys else None
        except RuntimeError:
            if lib is torch:  # PyTorch lacks this derivative, so there is nothing to compare with.
                break
            raise
        outputs = [lib.zeros_like(x) if not grads or grads[i] is None else grads[i] for i, x in enumerate(inputs)]
        results |= record(lib, name, outputs)
    return results


def difference(want, got):
    tolerance = max([TOLERANCE.get(array.dtype.name, 0) for array in leaves(want, np.ndarray)], default=0)
    for key, a in want.items():
        b = got.get(key, "nothing")
        if key == "views":  # Writing to a view drops its hooks, so only what PyTorch makes a view may be one.
            if not b <= a:
                return f"outputs {sorted(b - a)} are views"
            continue
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
            if repr(a) != repr(b):
                return f"{key} is {b!r:.60} instead of {a!r:.60}"
            continue
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{key} is {b.dtype}{list(b.shape)} instead of {a.dtype}{list(a.shape)}"
        bad = a != b
        if a.dtype.kind == "f" and bad.any():  # A sum that cancels is only as exact as its terms, of a typical size.
            size = max(1, np.nan_to_num(np.median(np.abs(a[np.isfinite(a)].astype(float)))))
            bad = ~np.isclose(b.astype(float), a.astype(float), tolerance, tolerance * size, equal_nan=True)
        if bad.any():
            return f"{key} values {b[bad][:3]} instead of {a[bad][:3]}"
    return None


def attempt(lib, run):
    lib.manual_seed(0)
    try:
        return run(lib)
    except Exception as error:
        return error


def judge(run):
    """The verdict on `run(lib)`, and a detail."""
    want, got = attempt(torch, run), attempt(microtorch, run)
    if not isinstance(got, Exception):
        if isinstance(want, Exception):
            return "accepts", f"PyTorch raises {want!r:.110}"
        return ("wrong", detail) if (detail := difference(want, got)) else ("agree", "")
    if str(got).startswith("not offered"):
        return "refused", str(got)
    last = traceback.extract_tb(got.__traceback__)[-1]
    detail = f"{got!r:.120} at {last.filename.split('/microtorch/')[-1]}:{last.lineno}"
    if isinstance(want, Exception):  # NotImplementedError, a RuntimeError, is how PyTorch refuses a dtype.
        same = isinstance(got, RuntimeError if type(want) is NotImplementedError else type(want))
        return ("agree", "") if same else ("class", f"{detail} instead of {want!r:.90}")
    ours = "/microtorch/" in last.filename and last.line.startswith("raise") and "explain" not in last.line
    return "refused" if ours or re.search("unexpected keyword|positional arg", str(got)) else "crash", detail


def variants(op):
    """The offered ways to call an op: as a function under each of its names, as a method and in place."""
    if call := CALLS.get(op.full_name):
        return {"function": call}
    calls = {}
    for name in [op.name, *(alias.name for alias in op.aliases or ())]:
        if find(microtorch, name) and callable(find(torch, name)):
            calls[name] = lambda lib, *args, _name=name, **kw: find(lib, _name)(*args, **kw)
    if hasattr(microtorch.Tensor, op.name) and (op.method_variant or not calls):
        calls["method"] = lambda lib, x, *args, **kw: getattr(x, op.name)(*args, **kw)
    if calls and hasattr(microtorch.Tensor, op.name + "_") and op.inplace_variant:
        calls["in place"] = lambda lib, x, *args, **kw: [x := x.clone(), getattr(x, op.name + "_")(*args, **kw)][0]
    return calls


def op_trials(op):
    def trial(variant, sample, layout=None):
        def run(lib):
            args, kwargs = convert(lib, ([sample.input, *sample.args], sample.kwargs), layout)
            return observe(lib, calls[variant](lib, *args, **kwargs), (args, kwargs))

        x, label = sample.input, f"{variant} {show([sample.input, *sample.args])} {show(sample.kwargs)} {layout or ''}"
        ties = op.name in ("topk", "median", "sort", "argsort") and x.unique().numel() < x.numel()
        return run, label + " [ties]" * ties

    def samples(make, dtype):
        """With gradients if possible. Samples cannot always be made in a dtype that the op refuses."""
        for grad in (True, False) if op.supports_autograd and dtype.is_floating_point else (False,):
            made = attempt(torch, lambda _, grad=grad: list(make(op, "cpu", dtype, grad)))
            if not isinstance(made, Exception):
                return [s for s in made if all(x.numel() <= MAX_ELEMENTS for x in leaves(s.input, torch.Tensor))]
        return []

    calls = variants(op)
    first, *others = calls
    for dtype in DTYPES:
        supported = dtype in op.supported_dtypes("cpu")
        for sample in samples(op.sample_inputs_func, dtype)[: None if supported else 5]:
            yield trial(first, sample)
            if supported and dtype in (torch.float32, torch.int64) and leaves(sample.input, torch.Tensor):
                yield from (trial(first, sample, layout) for layout in LAYOUTS)
                yield from (trial(variant, sample) for variant in others)
        if supported and op.reference_inputs_func:
            yield from (trial(first, sample) for sample in samples(op.reference_inputs_func, dtype))
    for error in list(op.error_inputs_func(op, "cpu")) if op.error_inputs_func else []:
        yield trial(first, error.sample_input)


def module_trials(info):
    def trial(sample, dtype=torch.float32, training=True):
        made, called, state = sample.constructor_input, sample.forward_input, {}

        def run(lib):
            module = find(lib, info.name)(*convert(lib, made.args), **convert(lib, made.kwargs))
            module.to(convert(lib, dtype)).train(training)
            if called is None:
                return {}
            if lib is torch:
                state.update({key: value.clone() for key, value in module.state_dict().items()})
            module.load_state_dict(convert(lib, state or module.state_dict()))
            args, kwargs = convert(lib, (called.args, called.kwargs))
            lib.manual_seed(0)
            results = observe(lib, module(*args, **kwargs), (args, kwargs, list(module.parameters())))
            return results | record(lib, "state afterwards", dict(module.state_dict()))

        return run, f"{training=} {show([made.args, made.kwargs])} on {called and show([called.args, called.kwargs])}"

    for dtype, training in [(dtype, training) for dtype in DTYPES[:2] for training in (True, False)]:
        torch.manual_seed(0)
        for sample in list(info.module_inputs_func(info, "cpu", dtype, requires_grad=True, training=training)):
            yield trial(sample, dtype, training)
    if errors := info.module_error_inputs_func:
        yield from (trial(error.module_error_input) for error in errors(info, "cpu", torch.float32, False, True))


def optimizer_trials(info):
    def trial(sample, dtype=torch.float32):
        def run(lib):
            shapes = (3, 4), (4,), (), (2,)  # The last never gets a gradient.
            w, x, b, _ = params = [lib.randn(shape, dtype=convert(lib, dtype)).requires_grad_() for shape in shapes]
            given = params if sample.params is None else convert(lib, sample.params)
            optimizer, results = find(lib.optim, info.name)(given, **convert(lib, sample.kwargs)), {}

            def closure():
                optimizer.zero_grad()
                loss = ((w @ x + b).tanh() - 0.5).square().sum() + w.square().sum()
                loss.backward()
                return loss

            for step in range(2 if info.step_requires_closure else 12):
                results |= record(lib, f"step {step}", [optimizer.step(closure), params])
            state = {} if info.step_requires_closure else optimizer.state_dict()["state"]
            return results | record(lib, "state", [sorted(state[i].items()) for i in sorted(state)])

        return run, f"{dtype} {sample.desc}: {show(sample.kwargs)}"

    yield from (trial(sample, dtype) for dtype in DTYPES[:2] for sample in info.optim_inputs_func("cpu", dtype))
    yield from (trial(error.optimizer_error_input) for error in info.optim_error_inputs_func("cpu", torch.float32))


def check(name, trials, verbose):
    """Judge the trials of one entry, print a line if any disagrees, and count the verdicts."""
    found = defaultdict(list)
    set_rng_seed(0)  # Some samples are made with Python's or NumPy's generator.
    for run, label in trials:
        verdict, detail = judge(run)
        text = " ".join(f"{verdict}: {detail} <- {label}".split())
        known = any(re.fullmatch(entry, name) and re.match(pattern, text) for entry, pattern, _ in KNOWN)
        found["known" if known else verdict].append(text)
    if shown := [verdict for verdict in (*FAILURES, *(("accepts", "class") * verbose)) if verdict in found]:
        print(f"{name}: {', '.join(f'{v} {len(found[v])}' for v in shown)}; {found[shown[0]][0][:200]}", flush=True)
        print("".join(f"    {text}\n" for verdict in shown for text in found[verdict] if verbose), end="")
    return Counter({verdict: len(texts) for verdict, texts in found.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", metavar="TEXT", help="only entries whose name holds this text")
    parser.add_argument("--verbose", action="store_true", help="print every disagreement, and what is not offered")
    options, summary, failures = parser.parse_args(), [], 0
    warnings.simplefilter("ignore")
    for title, database, offered, trials in [
        ("ops", op_db, variants, op_trials),
        ("modules", module_db, lambda info: find(microtorch, info.name), module_trials),
        ("optimizers", optim_db, lambda info: find(microtorch.optim, info.name), optimizer_trials),
    ]:
        entries = [(name, e) for e in database if options.k in (name := getattr(e, "full_name", e.name))]
        counts = [check(name, trials(entry), options.verbose) for name, entry in entries if offered(entry)]
        if options.verbose:
            print(f"{title} not offered:", *(name for name, entry in entries if not offered(entry)))
        n = sum(counts, Counter())
        failures += sum(n[verdict] for verdict in FAILURES)
        summary.append(
            f"{title} offered {len(counts)} of {len(entries)}; samples agreeing {n['agree']} of {n.total()}; "
            f"silently wrong {n['wrong']}; refused {n['refused']}; crashed {n['crash']}; "
            f"accepted {n['accepts']}; other class {n['class']}; documented {n['known']}"
        )
    print(" | ".join(summary))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

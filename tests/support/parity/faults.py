"""Faults that are easy to make silently. Each case stands for a kind."""

import io
import tempfile
import warnings

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Inverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = 1 / x
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.saved_tensors[0] ** 2


def descend(model, optimizer, steps):
    x = torch.linspace(-1, 1, 12).reshape(4, 3)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(x) - 1).square().mean().backward()
        optimizer.step()


# {"w": tensor([1.5, -2.0])}, written by PyTorch with _use_new_zipfile_serialization=False
LEGACY = bytes.fromhex(
    "80028a0a6cfc9c46f9206aa850192e80024de9032e80027d710028581000000070726f746f636f6c5f76657273696f6e71014de903580d0000006c6974746c655f656e6469616e710288580a000000747970655f73697a657371037d710428580500000073686f727471054b025803000000696e7471064b0458040000006c6f6e6771074b0475752e80027d7100580100000077710163746f7263682e5f7574696c730a5f72656275696c645f74656e736f725f76320a71022828580700000073746f72616765710363746f7263680a466c6f617453746f726167650a7104580e00000039343832333831393232323638387105580300000063707571064b024e747107514b004b028571084b018571098963636f6c6c656374696f6e730a4f726465726564446963740a710a2952710b74710c52710d732e80025d7100580e00000039343832333831393232323638387101612e02000000000000000000c03f000000c0"
)


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [w.category.__name__ for w in caught]


class Noise(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.rand(())


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


def case_function_saved_output_second_derivative():
    x = torch.tensor(1.0, requires_grad=True)
    (slope,) = torch.autograd.grad(Inverse.apply(x) ** 2, x, create_graph=True)
    return torch.autograd.grad(slope, x)[0]  # 6


def case_std_of_table_columns():
    table = torch.from_numpy(np.random.default_rng(0).random((1_000_000, 3), dtype="f4") * 20 + 2000)
    return table.std(0), table.mean(0)


def case_bias_gradient_over_many_rows():
    bias = torch.zeros(3, requires_grad=True)
    (torch.zeros(4_000_000, 3) + bias).mean().backward()
    return bias.grad


def case_hook_on_repeat_then_setitem():
    x = torch.ones(3, requires_grad=True)
    y = x.repeat(2)
    y.register_hook(lambda grad: grad * 3)
    y[0] = 0
    y.sum().backward()
    return x.grad


def case_save_by_name_then_read_open_handle():
    with tempfile.NamedTemporaryFile() as file:
        torch.save(torch.ones(2), file.name)
        return len(file.read()) > 0


def case_load_first_of_two_saves():
    file = io.BytesIO()
    torch.save(torch.ones(1), file)
    torch.save(torch.zeros(1), file)
    file.seek(0)
    return torch.load(file)


def case_custom_optimizer_upgrades_its_state_on_load():
    class Decaying(torch.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        def __setstate__(self, state):
            super().__setstate__(state)
            for group in self.param_groups:
                group["lr"] = group.pop("percent", 100 * group["lr"]) / 100

    optimizer = Decaying(nn.Linear(3, 1).parameters())
    optimizer.load_state_dict({"state": {}, "param_groups": [{"lr": 0.1, "percent": 3.0, "params": [0, 1]}]})
    return optimizer.param_groups[0]["lr"]


def case_adamw_resumes_from_adam_state():
    model = nn.Linear(3, 2)
    first = torch.optim.Adam(model.parameters(), lr=0.1, weight_decay=0.5)
    descend(model, first, 2)
    second = torch.optim.AdamW(model.parameters())
    second.load_state_dict(first.state_dict())
    descend(model, second, 3)
    return second.param_groups[0]["decoupled_weight_decay"], list(model.parameters())


def case_layer_norm_of_a_constant_row():
    x = torch.tensor([[1234.567], [40000.1], [0.3]]).repeat(1, 300)
    return nn.LayerNorm(300)(x)


def case_long_running_sum_and_product():
    x = torch.rand(300_000)
    return x.cumsum(0)[::5000], (1 + (x - 0.5) * 2e-4).cumprod(0)[::5000]


def case_sixteen_bit_image_to_float():
    depth = np.array([[0, 900], [40000, 65535]], np.uint16)
    return torch.tensor(depth, dtype=torch.float32)


def case_column_of_lists_to_a_tensor():
    return torch.tensor(pd.DataFrame({"embedding": [[0.5, 1.0], [2.0, 3.0]]}).embedding)


def case_checkpoint_in_the_format_before_zip():
    return torch.load(io.BytesIO(LEGACY), weights_only=True)


def case_checkpoint_with_a_numpy_metric():
    file = io.BytesIO()
    torch.save({"w": torch.ones(2), "best": np.mean([0.25, 0.75])}, file)
    file.seek(0)
    with torch.serialization.safe_globals([np._core.multiarray.scalar, np.dtype, np.dtypes.Float64DType]):
        return torch.load(file, weights_only=True)


def case_child_converts_its_entries_while_loading():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(2))

        def _load_from_state_dict(self, saved, prefix, *rest):
            if prefix + "log_gain" in saved:
                saved[prefix + "gain"] = saved.pop(prefix + "log_gain").exp()
            super()._load_from_state_dict(saved, prefix, *rest)

    model = nn.Sequential(Scale())
    model.load_state_dict({"0.log_gain": torch.tensor([1.0, 2.0])}, strict=False)
    return model[0].gain


def case_child_with_its_own_state_dict():
    class Adapter(nn.Linear):
        """Saves only what it trains."""

        def state_dict(self, *args, **kwargs):
            found = super().state_dict(*args, **kwargs)
            del found[kwargs.get("prefix", "") + "weight"]
            return found

    model = nn.Sequential(Adapter(2, 2))
    report = model.load_state_dict({"0.weight": torch.eye(2), "0.bias": torch.ones(2)}, strict=False)
    return list(model.state_dict()), list(report), model[0].weight


def case_wrapper_forwards_unknown_attributes():
    class Wrapper(nn.Module):
        def __init__(self, wrapped):
            super().__init__()
            self.wrapped = wrapped

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.wrapped, name)

    return Wrapper(nn.Linear(2, 5)).out_features


def case_workers_have_their_own_random_stream():
    return list(DataLoader(Noise(), batch_size=2, num_workers=1))


def case_warns_of_grad_of_a_non_leaf():
    return warned(lambda: (torch.ones(1, requires_grad=True) * 2).grad)


def case_atan2_gradient_at_the_origin():
    y, x = leaf(0.0, 1.0), leaf(0.0, 0.0)
    torch.atan2(y, x).sum().backward()
    return y.grad, x.grad


def case_half_attention_does_not_overflow():
    x = torch.full((1, 1, 2, 64), 100.0).half()
    return F.scaled_dot_product_attention(x, x, x)


def case_lerp_reaches_its_end():
    return torch.lerp(torch.tensor([1e8]), torch.tensor([1.0]), 1.0)


def case_refuses_matmul_of_bools():
    return torch.ones(2, 3).bool() @ torch.ones(3, 2).bool()


def case_resume_global_rng():
    file = io.BytesIO()
    torch.save({"rng": torch.get_rng_state()}, file)
    first = torch.rand(3)
    file.seek(0)
    torch.set_rng_state(torch.load(file)["rng"])
    return first, torch.rand(3)


def hooked_then_written(function, x):
    y = function(x.requires_grad_())
    y.register_hook(lambda grad: grad * 3)
    y.relu_().sum().backward()
    return x.grad


def case_hooks_survive_a_write_to_what_is_no_view():
    gru, cell, conv = nn.GRU(4, 4, batch_first=True), nn.GRUCell(4, 4), nn.Conv2d(2, 2, 1)
    functions = [
        lambda x: x.tile(2),
        lambda x: x.max(1).values,
        lambda x: x.median(0).values,
        lambda x: gru(x)[0],
        lambda x: cell(x[0]),
        lambda x: conv(x[None].permute(0, 3, 1, 2)[:, :2].clone()),
        lambda x: F.cross_entropy(x[None], torch.zeros(1, 3, 4).long(), reduction="none"),
        lambda x: torch.einsum("ijk->i", x),
    ]
    return [hooked_then_written(function, torch.randn(2, 3, 4)) for function in functions]


def case_hook_on_a_saved_output_sees_its_whole_gradient():
    x, seen = leaf(2.0), []
    y = Inverse.apply(x)
    (slope,) = torch.autograd.grad(y**3, x, create_graph=True)
    y.register_hook(seen.append)
    slope.backward()
    return seen, x.grad


def case_function_with_vjp_for_backward():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        vjp = staticmethod(lambda ctx, grad: grad * 2)

    return torch.autograd.grad(Double.apply(x := leaf(1.0)), x)


def case_lerp_reaches_both_ends_with_tensor_weights():
    return torch.lerp(torch.tensor([1e8, 1.0]), torch.tensor([1.0, 1e8]), torch.tensor([1.0, 0.0]))


def case_refuses_linear_of_bools():
    return F.linear(torch.ones(2, 3).bool(), torch.ones(2, 3).bool())


def case_refuses_convolution_of_bools():
    return F.conv1d(torch.ones(1, 1, 3).bool(), torch.ones(1, 1, 2).bool())


def case_refuses_einsum_of_bools():
    return torch.einsum("ij,jk->ik", torch.ones(2, 3).bool(), torch.ones(3, 2).bool())


def case_refuses_rounding_integers_to_tens():
    return torch.tensor([14, 16]).round(decimals=-1)


def case_refuses_average_pooling_of_bytes():
    return F.avg_pool2d(torch.full((1, 4, 4), 200, dtype=torch.uint8), 3, 1)


def case_softmax_guesses_its_dimension():
    return [F.softmax(torch.randn([2] * count)) for count in range(5)]

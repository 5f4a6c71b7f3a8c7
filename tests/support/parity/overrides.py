"""Subclasses that override what PyTorch lets them, and the warnings for likely bugs in layers and optimizers."""

import copy
import warnings
from collections import OrderedDict

import torch
from torch import nn, optim
from torch.optim import lr_scheduler


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [one.category.__name__ for one in caught]


def descend(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        (model(torch.linspace(-1, 1, 12).reshape(4, 3)) - 1).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


# State dicts


class Counting(nn.Linear):
    count = 0

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


def case_extra_state():
    first, second = nn.Sequential(Counting(2, 2)), nn.Sequential(Counting(2, 2))
    first[0].count = 7
    second.load_state_dict(first.state_dict())
    lacking = second.load_state_dict(nn.Sequential(nn.Linear(2, 2)).state_dict(), strict=False)
    unwanted = nn.Sequential(nn.Linear(2, 2)).load_state_dict(first.state_dict(), strict=False)
    return list(first.state_dict()), second[0].count, lacking, unwanted


def case_saves_and_loads_its_own_form_by_version():
    class Logged(nn.Linear):
        _version = 3

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "twice"] = 2 * destination.pop(prefix + "bias")

        def _load_from_state_dict(self, saved, prefix, metadata, *rest):
            if metadata.get("version") == 3:
                saved[prefix + "bias"] = saved.pop(prefix + "twice") / 2
            super()._load_from_state_dict(saved, prefix, metadata, *rest)
            self.total = self.weight.sum().item()

    saved, model = nn.Sequential(Logged(2, 2), nn.BatchNorm1d(2)).state_dict(), nn.Sequential(Logged(2, 2))
    report = model.load_state_dict(saved, strict=False)
    return saved, saved._metadata, report, model[0].bias, model[0].total


def case_parent_renames_its_childs_entries():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.new = nn.Linear(2, 2, bias=False)
            self.register_buffer("table", torch.zeros(1))

        def _load_from_state_dict(self, saved, prefix, *rest):
            saved[prefix + "new.weight"] = saved.pop(prefix + "old.weight")
            self.table = torch.zeros_like(saved[prefix + "table"])
            super()._load_from_state_dict(saved, prefix, *rest)

    model, saved = Net(), {"old.weight": torch.eye(2), "table": torch.ones(3)}
    model.load_state_dict(saved)
    return model.state_dict(), list(saved)


def case_state_dict_passed_on_by_position():
    class Old(nn.Linear):
        def state_dict(self, destination=None, prefix="", keep_vars=False):
            return super().state_dict(destination, prefix, keep_vars)

    return nn.Sequential(Old(2, 2)).state_dict()


def case_batch_counter_is_optional_only_in_old_state_dicts():
    saved = nn.BatchNorm1d(2).state_dict()
    del saved["num_batches_tracked"]
    return [nn.BatchNorm1d(2).load_state_dict(one, strict=False) for one in (saved, dict(saved))]


# Module


def case_apply_moves_a_plain_tensor():
    class Cached(nn.Linear):
        def _apply(self, fn, *args, **kwargs):
            self.cache = fn(self.cache)
            return super()._apply(fn, *args, **kwargs)

    model = nn.Sequential(Cached(2, 2))
    model[0].cache = torch.ones(2)
    return model.double()[0].cache, model[0].weight.element_size(), model.to(torch.float32)[0].cache.element_size()


def case_to_may_call_double():
    class Wide(nn.Linear):
        def to(self, *args):
            return self.double()

    return Wide(2, 2).to("cpu").weight


def case_getattr_sees_members():
    class Halved(nn.Linear):
        def __getattr__(self, name):
            value = nn.Module.__getattr__(self, name)
            return value / 2 if name == "weight" and "ready" in self.__dict__ else value

    layer = Halved(2, 2)
    layer.ready = True
    return layer(torch.ones(2)), copy.deepcopy(layer)(torch.ones(2)), layer.state_dict(), hasattr(layer, "absent")


def case_getattr_reads_the_tables():
    class Wrapper(nn.Module):
        def __getattr__(self, name):
            modules = self.__dict__["_modules"]
            return modules[name] if name in modules else getattr(modules["inner"], name)

    wrapper = Wrapper()
    wrapper.inner = nn.Linear(2, 5)
    return wrapper.out_features, wrapper.inner.in_features


def case_getstate_and_setstate():
    class Light(nn.Sequential):
        def __getstate__(self):
            state = super().__getstate__()
            state["_modules"] = {name: child for name, child in state["_modules"].items() if name != "heavy"}
            return state

        def __setstate__(self, state):
            super().__setstate__(state)
            self.restored = True

    model = Light(OrderedDict(kept=nn.Linear(2, 2), heavy=nn.Linear(2, 2)))
    twin = copy.deepcopy(model)
    return twin.restored, hasattr(twin, "heavy"), twin.state_dict(), list(model.state_dict())


def case_call_impl_and_name():
    class Shifted(nn.Linear):
        def _call_impl(self, x):
            return super()._call_impl(x) + 1

        def _get_name(self):
            return "Other"

    class Doubled(Shifted):
        def __call__(self, x):
            return 2 * nn.Module.__call__(self, x)

    return Shifted(2, 2)(torch.ones(2)), Doubled(2, 2)(torch.ones(2)), repr(Shifted(2, 2))


def case_assignment_goes_through_register():
    seen = []

    class Noting(nn.BatchNorm1d):
        def register_parameter(self, name, param):
            seen.append(name)
            super().register_parameter(name, param)

        def register_buffer(self, name, tensor, persistent=True):
            seen.append(name)
            super().register_buffer(name, tensor, persistent)

    layer = Noting(2)
    layer.gain, layer.running_mean = nn.Parameter(torch.ones(1)), torch.ones(2)
    return seen


def case_children_decides_what_trains_and_moves():
    class Shy(nn.Sequential):
        def children(self):
            return iter([self[0]])

    return [(layer.training, layer.weight) for layer in Shy(nn.Linear(1, 1), nn.Linear(1, 1)).eval().double()]


def case_call_super_init():
    class Named:
        def __init__(self, name):
            self.name = name

    class Both(nn.Module, Named):
        call_super_init = True

    return Both("x").name


def case_tables_may_be_written():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Tanh())
    model._modules = OrderedDict(list(model._modules.items())[:1])
    model[0]._parameters["weight"] = torch.eye(2)
    return model(torch.ones(2)), hasattr(model, "1")


def case_private_names_are_the_users():
    names = ["_children", "_members", "_unsaved", "_register", "_own", "_named", "_show", "_slice", "_dims", "_run"]
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.GRU(3, 2))
    for module in model.modules():
        for name in names:
            setattr(module, name, "mine")
    return copy.deepcopy(model).eval()(torch.ones(2, 2, 3)), model.state_dict(), repr(model[1:])


# Layers


def case_sequential_iterates_itself():
    class Backwards(nn.Sequential):
        def __iter__(self):
            return reversed(list(super().__iter__()))

        def extend(self, modules):
            for module in modules:
                self.append(module)

    model = Backwards(nn.Linear(2, 2))
    model.extend([nn.Tanh()])
    return model(torch.ones(2))


def case_conv_forward():
    class Centred(nn.Conv2d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, weight - weight.mean(), bias)

    return Centred(1, 2, 2, padding=1, padding_mode="reflect")(torch.rand(1, 1, 3, 3))


def case_norms_start_from_reset_parameters():
    def zeroed(base):
        class Zeroed(base):
            def reset_parameters(self):
                super().reset_parameters()
                nn.init.zeros_(self.weight)

        return Zeroed(2).weight

    return zeroed(nn.LayerNorm), zeroed(nn.BatchNorm2d)


def case_batch_norm_of_any_shape_with_a_buffer():
    class Loose(nn.BatchNorm1d):
        def _check_input_dim(self, input):
            pass

    layer = Loose(2)
    layer.register_buffer("mask", torch.ones(2))
    layer.reset_running_stats()
    return layer(torch.rand(2, 2, 2, 2)), layer.mask


def case_padding_row():
    class Ones(nn.Embedding):
        def _fill_padding_idx_with_zero(self):
            self.weight.data[self.padding_idx] = 1

    return Ones(3, 2, padding_idx=1).weight


def case_attention_resets_and_skips_the_hooks_of_its_projection():
    class Small(nn.MultiheadAttention):
        def _reset_parameters(self):
            super()._reset_parameters()
            self.in_proj_weight.data *= 0.1

    layer, x = Small(4, 2), torch.rand(3, 4)
    layer.out_proj.register_forward_hook(lambda module, args, output: 0 * output)
    return layer(x, x, x)


def case_transformer_blocks():
    class Layer(nn.TransformerEncoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return super()._sa_block(x, attn_mask + torch.eye(3), key_padding_mask, is_causal)

        def _ff_block(self, x):
            return -super()._ff_block(x)

    return Layer(4, 2, 8, dropout=0)(torch.rand(3, 2, 4), torch.ones(3, 3).triu(1).bool())


def case_cell_has_a_mode_of_its_own():
    cell = nn.GRUCell(2, 2)
    cell.mode = "sampling"
    return cell(torch.ones(2))


# Optimizers and schedulers


def case_loading_across_adam_and_adamw():
    results = []
    for first, second in ((optim.Adam, optim.AdamW), (optim.AdamW, optim.Adam)):
        model = nn.Linear(3, 2)
        earlier, later = first(model.parameters(), lr=0.1, weight_decay=0.5), second(model.parameters())
        descend(model, earlier)
        later.load_state_dict(earlier.state_dict())
        results.append(descend(model, later))
    return results


def case_old_checkpoints_get_the_old_settings():
    results = []
    for rule in (optim.SGD, optim.Adam, optim.RMSprop, optim.Adadelta):
        model = nn.Linear(3, 2)
        earlier, later = rule(model.parameters()), rule(model.parameters(), maximize=True)
        descend(model, earlier)
        saved = copy.deepcopy(earlier.state_dict())
        del saved["param_groups"][0]["maximize"]
        for state in saved["state"].values():
            state["step"] = 2
        later.load_state_dict(saved)
        results.append((later.state_dict()["param_groups"], descend(model, later)))
    return results


def case_optimizer_keeps_state_by_name_and_private_names():
    class Counted(optim.Adam):
        def step(self):
            super().step()
            self._update()

        def _update(self):
            self.state["calls"] = self.state.get("calls", 0) + 1

    model = nn.Linear(3, 2)
    earlier, later = Counted(model.parameters()), Counted(model.parameters())
    earlier._parameters = earlier._packs = earlier._change = None
    descend(model, earlier)
    return descend(model, later), earlier.state_dict()["state"]["calls"]


def case_state_by_name_is_loaded():
    earlier, later = (optim.SGD(nn.Linear(1, 1).parameters()) for _ in range(2))
    earlier.state["calls"] = 3
    later.load_state_dict(earlier.state_dict())
    return later.state["calls"], sorted(later.__getstate__())


def case_duplicate_parameters_are_updated_twice():
    model = nn.Linear(3, 2)
    params = [model.weight, model.bias, model.weight]
    results = [descend(model, rule(params, lr=0.1)) for rule in (optim.SGD, optim.Adam, optim.RMSprop)]
    return results, optim.SGD(params).state_dict(), warned(lambda: optim.SGD(params))


def case_refuses_names_for_only_some_groups():
    model = nn.Linear(1, 1)
    optim.SGD([{"params": [model.weight]}, {"params": [("bias", model.bias)]}])


def case_refuses_several_rates_in_a_tensor():
    optim.Adam(nn.Linear(1, 1).parameters(), lr=torch.ones(2))


def case_scheduler_hooks():
    class Late(lr_scheduler.StepLR):
        _rates = _advance = None

        def _initial_step(self):
            super()._initial_step()
            self.started = True

        def _update_lr(self, epoch=None):
            super()._update_lr(self.last_epoch + 2)

    class Inside(lr_scheduler.LRScheduler):
        def get_lr(self):
            return [0.5 if self._get_lr_called_within_step else 0.25]

    late, inside = Late(optim.SGD([torch.ones(1)], 1.0), 1, 0.5), Inside(optim.SGD([torch.ones(1)]))
    late.step()
    return late.started, late.get_last_lr(), inside.get_last_lr(), inside.get_lr(), inside.state_dict()


def case_plateau_hooks():
    class Strict(lr_scheduler.ReduceLROnPlateau):
        def _reset(self):
            super()._reset()
            self.reductions = []

        def _is_better(self, a, best):
            return a < best - 1

        def _reduce_lr(self, epoch):
            super()._reduce_lr(epoch)
            self.reductions.append(epoch)

    scheduler = Strict(optim.SGD([torch.ones(1)], 1.0), patience=0)
    for loss in (5, 4.5, 3, 2.5):
        scheduler.step(loss)
    return scheduler.reductions, scheduler.get_last_lr()


def case_warns_of_a_scheduler_stepped_first():
    class Custom(optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        def step(self):
            pass

    results = []
    for rule in (optim.SGD, optim.Adam, Custom):
        early, late = (lr_scheduler.StepLR(rule([torch.ones(1)]), 1) for _ in range(2))
        late.optimizer.step()
        results.append([warned(action) for action in (early.step, early.step, late.step, late.get_lr)])
    return results


def case_warns_of_layers_and_initialisers():
    return [
        warned(lambda: nn.LSTM(2, 2, dropout=0.5)),
        warned(lambda: nn.RNN(2, 2, 2, dropout=0.5)),
        warned(lambda: nn.init.trunc_normal_(torch.ones(2), mean=5)),
        warned(lambda: nn.init.kaiming_normal_(torch.ones(0, 2))),
    ]

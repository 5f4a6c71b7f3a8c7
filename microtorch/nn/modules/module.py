"""`Module`: a tree of layers that knows its parameters."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, SupportsIndex

from microtorch.arrays import devices, dtypes
from microtorch.extensions.grad_mode import no_grad
from microtorch.extensions.hooks import RemovableHandle
from microtorch.nn.modules import members, state
from microtorch.nn.modules.overriding import is_ours, overrides, refuse_overrides
from microtorch.nn.modules.undoing import all_or_nothing
from microtorch.nn.parameter import Parameter
from microtorch.ops.conversion import destination
from microtorch.ops.filling import clear_gradients
from microtorch.tensors import Tensor

mode_changes = 0  # how often any module has gone between training and evaluation; `compile(pure=True)` asks


class _Call(property):
    """A property that also serves as a method, for `Module.__call__(self, input)`."""

    def __call__(self, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        return self.__get__(module)(*args, **kwargs)


class Module:
    """The base of every layer and model. Assign layers and parameters in `__init__`, and define `forward`.

    >>> import microtorch as torch
    >>> class Net(torch.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.layer = torch.nn.Linear(3, 1)
    ...
    ...     def forward(self, x):
    ...         return self.layer(x).tanh()
    >>> list(Net().state_dict()), Net()(torch.ones(8, 3)).shape
    (['layer.weight', 'layer.bias'], torch.Size([8, 1]))
    """

    training: bool
    call_super_init = False  # whether `__init__` goes on to that of the next base class
    _version = 1  # saved with a state dict, for `_load_from_state_dict` to tell old layouts from new
    _parameters, _buffers, _modules = members.View("parameter"), members.View("buffer"), members.View("module")
    _forward_pre_hooks: dict[int, Callable[..., Any]]
    _forward_hooks: dict[int, Callable[..., Any]]
    _backward_hooks: Mapping[int, Callable[..., Any]] = {}  # a module gets its own with its first hook
    _backward_pre_hooks: Mapping[int, Callable[..., Any]] = {}
    _mt_intercepts_calls = _mt_intercepts_members = _mt_lists_children = False  # which quick ways a subclass rules out
    _mt_ignored_hooks: ClassVar[dict[str, str]] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__} passes arguments to Module.__init__(), which takes none")
        vars(self).update(members.blank(), training=True, _forward_pre_hooks={}, _forward_hooks={})
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        refuse_overrides(cls, cls._mt_ignored_hooks)
        if not is_ours(cls._call_impl):
            cls._mt_intercepts_calls = True
        cls._mt_lists_children = not (is_ours(cls.children) and is_ours(cls.named_children))
        if hasattr(cls, "__getattr__") and not is_ours(cls.__getattr__):
            cls._mt_intercepts_members = True
            # Having a `__getattr__` slows every attribute read, so Module gains one only when a subclass may call it.
            Module.__getattr__ = members.look_up  # type: ignore[method-assign]

    @_Call
    def __call__(self) -> Callable[..., Any]:
        # Calling a module calls whatever this returns, which saves passing the arguments on a second time.
        if self._forward_pre_hooks or self._forward_hooks or self._mt_intercepts_calls:
            return self._call_impl
        return self.forward

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            if (replaced := hook(self, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        if watching := self._backward_hooks or self._backward_pre_hooks:
            from microtorch.nn.modules.backward_hooks import Call

            args = (call := Call(self, args)).args
        output = self.forward(*args, **kwargs)
        for hook in list(self._forward_hooks.values()):
            if (replaced := hook(self, args, output)) is not None:
                output = replaced
        return call.finish(output) if watching else output

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Call the module itself rather than this, so that hooks run."""
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        was = members.kind_of(self, name)
        if isinstance(value, Parameter) or was == "parameter":
            if was != "parameter":
                members.remove(self, name)
            self.register_parameter(name, value)
        elif isinstance(value, Module) or was == "module":
            members.put(self, "module", name, _checked("module", name, value))
        elif was == "buffer" and name in members.table(self, members.UNSAVED):
            self.register_buffer(name, value, False)
        elif was == "buffer":
            self.register_buffer(name, value)
        else:
            global mode_changes
            mode_changes += name == "training"
            object.__setattr__(self, name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # members may be registered under any name

    def __delattr__(self, name: str) -> None:
        if members.kind_of(self, name):
            members.remove(self, name)
        else:
            object.__delattr__(self, name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter."""
        register(self, "parameter", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained. If `persistent`, it is in `state_dict()`."""
        register(self, "buffer", name, tensor)
        unsaved = members.table(self, members.UNSAVED)
        (unsaved.discard if persistent else unsaved.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        register(self, "module", name, module)

    # Walking the tree

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and every module below it, with dotted names."""
        memo = set() if memo is None else memo
        if self not in memo:
            if remove_duplicate:
                memo.add(self)
            yield prefix, self
            for name, child in members.present(self, "_modules"):
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def _named_members(
        self,
        get_members_fn: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and (id(member) not in seen or not remove_duplicate):
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted name."""
        return self._named_members(
            lambda one: members.table(one, "_parameters").items(),
            prefix=prefix,
            recurse=recurse,
            remove_duplicate=remove_duplicate,
        )

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, with its dotted name."""
        return self._named_members(
            lambda one: members.table(one, "_buffers").items(),
            prefix=prefix,
            recurse=recurse,
            remove_duplicate=remove_duplicate,
        )

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        seen = set()
        for name, child in members.present(self, "_modules"):
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once: this module's own, then its children's."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Module]:
        """Each direct child once."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """This module and every module below it."""
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted name; for "", this one."""
        return self._mt_find(target, Module) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted name."""
        return self._mt_find(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted name."""
        path, _, name = target.rpartition(".")
        if name not in self.get_submodule(path)._buffers:
            raise AttributeError(f"{self._get_name()} has no buffer {target!r}")
        return getattr(self.get_submodule(path), name)

    def _mt_find(self, target: str, kind: Any) -> Any:
        path, _, name = target.rpartition(".")
        if not isinstance(found := getattr(self.get_submodule(path), name, None), kind):
            raise AttributeError(f"{self._get_name()} has no {kind.__name__} at {target!r}")
        return found

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Switch layers such as dropout and batch norm to training, or with False to evaluation."""
        if self.training is not mode:
            if not isinstance(mode, bool):
                raise ValueError(f"the training mode must be True or False, not {mode!r}")
            self.training = mode
        for child in self.children() if self._mt_lists_children else self.__dict__["_modules"].values():
            if child is not None:
                child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients of all parameters."""
        clear_gradients(self.parameters(), set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args)` before each call. It may return other arguments."""
        return RemovableHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args, output)` after each call. It may return another output."""
        return RemovableHandle(self._forward_hooks, hook)

    def register_full_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` in each backward pass. It may return another `grad_input`."""
        self._mt_intercepts_calls = True
        return RemovableHandle(vars(self).setdefault("_backward_hooks", {}), hook)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, grad_output)` before the module's backward pass. It may return another `grad_output`."""
        self._mt_intercepts_calls = True
        return RemovableHandle(vars(self).setdefault("_backward_pre_hooks", {}), hook)

    register_backward_hook = register_full_backward_hook

    # Saving and moving

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share memory with the module."""
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = {"version": self._version}
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in members.present(self, "_modules"):
            child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add the entries of this module, without its children's."""
        for name, tensor in state.saved_tensors(self).items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if overrides(self, "get_extra_state"):
            destination[prefix + state.EXTRA] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Copy values into the parameters and buffers, or `assign` the tensors. If any is refused, nothing changes."""
        return state.load(self, state_dict, strict, assign)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Take the entries of this module, without its children's. An override may edit `state_dict` first."""
        missing, unexpected = state.load_own(
            self, state_dict, prefix, local_metadata.get(state.ASSIGN, False), error_msgs
        )
        if strict:
            missing_keys += missing
            unexpected_keys += unexpected

    def get_extra_state(self) -> Any:
        """Override this to put something other than tensors in `state_dict()`."""
        raise RuntimeError(f"{type(self).__name__} has no extra state: a subclass defines get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        """Override this to take back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} has no extra state: a subclass defines set_extra_state")

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))  # a copy, which an override may edit

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        parts = super().__reduce_ex__(protocol)
        return (*parts[:2], members.follow_tables(self, parts[2]), *parts[3:]) if len(parts) > 2 else parts

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if members.has_tables(vars(self)):  # a shallow copy needs tables of its own
            self._parameters, self._buffers, self._modules = self._parameters, self._buffers, self._modules
            vars(self)[members.UNSAVED] = set(vars(self)[members.UNSAVED])

    def to(
        self,
        *args: Any,
        device: devices.DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
        memory_format: Any = None,
    ) -> Self:
        """Move parameters, gradients and buffers to a device, and cast the floating-point ones. Works in place."""
        device, dtype = destination(tuple(arg for arg in args if not isinstance(arg, bool)), device, dtype)
        if dtypes.to_numpy(dtype).kind != "f":
            raise TypeError(f"a module can only be cast to a floating-point dtype, not {dtype}")
        devices.library(device)

        def convert(tensor: Tensor) -> Tensor:
            format = memory_format if tensor.ndim == 4 else None
            return tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None, memory_format=format)

        with all_or_nothing(self, with_values=False):  # running out of memory leaves the module whole
            return self._apply(convert)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Replace each parameter's data and gradient, and each buffer, with `fn` of it."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for _, parameter in members.present(self, "_parameters"):
                parameter.data, parameter._grad = fn(parameter), None if parameter.grad is None else fn(parameter.grad)
        for name, buffer in members.present(self, "_buffers"):
            members.put(self, "buffer", name, fn(buffer))
        return self

    # These pass over a subclass's `to`, which may itself call them.

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return Module.to(self, "cpu")

    def cuda(self, device: devices.DeviceLike = None) -> Self:
        """`to("cuda")`."""
        return Module.to(self, "cuda" if device is None else device)

    def type(self, dst_type: Any) -> Self:
        """Convert every parameter and buffer, integer ones too, to a dtype or to a type such as `FloatTensor`."""
        with all_or_nothing(self, with_values=False):
            return self._apply(lambda tensor: tensor.type(dst_type))

    def half(self) -> Self:
        """`to(float16)`."""
        return Module.to(self, dtypes.float16)

    def float(self) -> Self:
        """`to(float32)`."""
        return Module.to(self, dtypes.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return Module.to(self, dtypes.float64)

    # Printing

    def extra_repr(self) -> str:
        """The settings to show when this module is printed."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _mt_child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._mt_child_lines()
        if not children and "\n" not in settings:
            return f"{self._get_name()}({settings})"
        body = "\n".join([settings, *children] if settings else children)
        return f"{self._get_name()}(\n{textwrap.indent(body, '  ', lambda line: True)}\n)"


def show(module: Module, *names: str) -> str:
    """Some settings of `module`, for its `extra_repr`."""
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)


def register(module: Module, kind: str, name: str, value: Any) -> None:
    """Add a member, under a name that nothing of another kind has."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a {kind} must be a string, not {name!r}")
    if not name or "." in name:
        raise KeyError(f"the name of a {kind} must not be empty or hold a dot, as {name!r} does")
    if members.kind_of(module, name) != kind and hasattr(module, name):
        raise KeyError(f"attribute {name!r} already exists")
    members.put(module, kind, name, _checked(kind, name, value))


def _checked(kind: str, name: str, value: Any) -> Any:
    required = {"parameter": Parameter, "buffer": Tensor, "module": Module}[kind]
    if value is not None and not isinstance(value, required):
        raise TypeError(
            f"cannot assign a {type(value).__name__} as {kind} {name!r}: it takes a {required.__name__} or None"
        )
    return value

"""`Module`: a tree of layers that knows its parameters."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from microtorch.arrays import devices, dtypes
from microtorch.engine.grad_mode import no_grad
from microtorch.engine.hooks import RemovableHandle
from microtorch.nn.modules import state
from microtorch.nn.modules.members import Members
from microtorch.nn.parameter import Parameter
from microtorch.ops.conversion import destination
from microtorch.ops.filling import clear_gradients
from microtorch.tensors import Tensor


class Module:
    """The base of every layer and model. Assign layers and parameters in `__init__`, and define `forward`."""

    training: bool
    # A member is an ordinary attribute, which is quick to read. `_register` also files it here, by kind and in order.
    _members: dict[str, dict[str, Any]]
    _children: dict[str, Any]  # _members["module"]
    _unsaved: set[str]  # the buffers that are not persistent
    _forward_pre_hooks: dict[int, Callable[..., Any]]
    _forward_hooks: dict[int, Callable[..., Any]]

    def __init__(self) -> None:
        self.training, self._unsaved, self._forward_pre_hooks, self._forward_hooks = True, set(), {}, {}
        self._children = {}
        self._members = {"parameter": {}, "buffer": {}, "module": self._children}

    @property
    def __call__(self) -> Callable[..., Any]:
        # Calling a module calls whatever this returns, which saves passing the arguments on a second time.
        return self._forward_with_hooks if self._forward_pre_hooks or self._forward_hooks else self.forward

    def _forward_with_hooks(self, *args: Any, **kwargs: Any) -> Any:
        for hook in list(self._forward_pre_hooks.values()):
            if (replaced := hook(self, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        output = self.forward(*args, **kwargs)
        for hook in list(self._forward_hooks.values()):
            if (replaced := hook(self, args, output)) is not None:
                output = replaced
        return output

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Call the module itself rather than this, so that hooks run."""
        raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        kind = "parameter" if isinstance(value, Parameter) else self._kind_of(name)
        if kind != "parameter" and isinstance(value, Module):
            kind = "module"
        if kind is None:
            object.__setattr__(self, name, value)
        else:
            self._register(kind, name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # members may be registered under any name

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._unfile(name)

    def _kind_of(self, name: str) -> str | None:
        for kind, members in getattr(self, "_members", {}).items():
            if name in members:
                return kind
        return None

    def _unfile(self, name: str) -> None:
        self._unsaved.discard(name)
        for members in self._members.values():
            members.pop(name, None)

    def _register(self, kind: str, name: str, value: Any) -> None:
        if not hasattr(self, "_members"):
            raise AttributeError(f"cannot assign {name!r} before Module.__init__(): call super().__init__() first")
        required = {"parameter": Parameter, "buffer": Tensor, "module": Module}[kind]
        if value is not None and not isinstance(value, required):
            raise TypeError(
                f"cannot assign a {type(value).__name__} as {kind} {name!r}: it takes a {required.__name__} or None"
            )
        object.__setattr__(self, name, value)
        if name not in self._members[kind]:
            self._unfile(name)
        self._members[kind][name] = value

    def _register_new(self, kind: str, name: str, value: Any) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of a {kind} must be a string, not {name!r}")
        if not name or "." in name:
            raise KeyError(f"the name of a {kind} must not be empty or hold a dot, as {name!r} does")
        if hasattr(self, name) and self._kind_of(name) != kind:
            raise KeyError(f"attribute {name!r} already exists")
        self._register(kind, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter."""
        self._register_new("parameter", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module but is not trained. If `persistent`, it is in `state_dict()`."""
        self._register_new("buffer", name, tensor)
        (self._unsaved.discard if persistent else self._unsaved.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child."""
        self._register_new("module", name, module)

    @property
    def _parameters(self) -> Members:
        return Members(self, "parameter")

    @property
    def _buffers(self) -> Members:
        return Members(self, "buffer")

    @property
    def _modules(self) -> Members:
        return Members(self, "module")

    def _own(self, kind: str) -> list[tuple[str, Any]]:
        """The names and values of this module's members of one kind, leaving out those that are None."""
        return [(name, value) for name, value in self._members[kind].items() if value is not None]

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
            for name, child in self._own("module"):
                yield from child.named_modules(memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def _named(self, kind: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]:
            for name, member in module._own(kind):
                if id(member) not in seen or not remove_duplicate:
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, with its dotted name."""
        return self._named("parameter", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, with its dotted name."""
        return self._named("buffer", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Each direct child once, with its name."""
        return self._named("module", "", False, True)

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

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training

    def train(self, mode: bool = True) -> Self:
        """Switch layers such as dropout and batch norm to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be True or False, not {mode!r}")
        if self.training is not mode:
            self.training = mode
        for child in self._children.values():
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

    # Saving and moving

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name. They share memory with the module."""
        found = OrderedDict() if destination is None else destination
        for name, tensor in self._own("parameter") + self._own("buffer"):
            if name not in self._unsaved:
                found[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._own("module"):
            child.state_dict(destination=found, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return found

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> state.IncompatibleKeys:
        """Copy values into the parameters and buffers. If any is refused, nothing changes."""
        return state.load(type(self).__name__, Module.state_dict(self, keep_vars=True), state_dict, strict)

    def to(
        self,
        *args: Any,
        device: devices.DeviceLike = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
    ) -> Self:
        """Move parameters, gradients and buffers to a device, and cast the floating-point ones. Works in place."""
        device, dtype = destination(tuple(arg for arg in args if not isinstance(arg, bool)), device, dtype)
        if dtypes.to_numpy(dtype).kind != "f":
            raise TypeError(f"a module can only be cast to a floating-point dtype, not {dtype}")
        devices.library(device)

        def convert(tensor: Tensor | None) -> Any:
            return (
                None
                if tensor is None
                else tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None)
            )

        # Everything is converted before anything is replaced, so running out of memory leaves the module whole.
        with no_grad():
            parameters = [(parameter, convert(parameter), convert(parameter.grad)) for parameter in self.parameters()]
        buffers = [(module, name, convert(old)) for module in self.modules() for name, old in module._own("buffer")]
        for parameter, data, grad in parameters:
            parameter.data, parameter._grad = data, grad
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        return self

    def cpu(self) -> Self:
        """`to("cpu")`."""
        return self.to("cpu")

    def cuda(self, device: devices.DeviceLike = None) -> Self:
        """`to("cuda")`."""
        return self.to("cuda" if device is None else device)

    def half(self) -> Self:
        """`to(float16)`."""
        return self.to(dtypes.float16)

    def float(self) -> Self:
        """`to(float32)`."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """`to(float64)`."""
        return self.to(dtypes.float64)

    # Printing

    def extra_repr(self) -> str:
        """The settings to show when this module is printed."""
        return ""

    def _show(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        settings, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in settings:
            return f"{type(self).__name__}({settings})"
        body = "\n".join([settings, *children] if settings else children)
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ', lambda line: True)}\n)"

"""What kernels need to talk to other threads. A thread that loads what another published sees all that came before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_ARM = "llvm.aarch64.isb", [ir.IntType(32)(15)]
_PAUSES: dict[str, tuple[str, list[Any]]] = {"x86_64": ("llvm.x86.sse2.pause", []), "arm64": _ARM, "aarch64": _ARM}


@intrinsic
def load(typing: Any, words: Any, at: Any) -> Any:
    """`words[at]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.gep(args[0], [args[1]]), "acquire", 8)

    return types.int64(words, types.int64), generate


def _changing(change: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        before = change(builder, builder.gep(args[0], [args[1]]), args[2])
        return before if before.type == _WORD else args[2]

    return intrinsic(lambda typing, words, at, value: (types.int64(words, types.int64, types.int64), generate))


publish = _changing(lambda builder, place, value: builder.store_atomic(value, place, "release", 8))
exchange = _changing(lambda builder, place, value: builder.atomic_rmw("xchg", place, value, "acq_rel"))
increase = _changing(lambda builder, place, value: builder.atomic_rmw("add", place, value, "acq_rel"))


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the processor that this loop is only waiting."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, given = _PAUSES.get(llvm.get_process_triple().partition("-")[0], ("llvm.donothing", []))
        kind = ir.FunctionType(ir.VoidType(), [one.type for one in given])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), given)
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    """`pointer` as a number."""
    return types.int64(pointer), lambda context, builder, signature, args: builder.ptrtoint(args[0], _WORD)


@intrinsic
def pointer_like(typing: Any, model: Any, address: Any) -> Any:
    """The pointer to `address`, with the type of `model`."""
    return model(model, types.int64), lambda context, builder, signature, args: builder.inttoptr(args[1], args[0].type)

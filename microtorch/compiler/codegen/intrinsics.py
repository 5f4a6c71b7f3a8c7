"""What generated loops call. Each is a few LLVM instructions with no branch, so that the loops vectorise.

The C library's `exp`, `log` and `tanh` would stop that. Float32 gets series instead, good to a few units in the last
place; float64 keeps the C library's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from microtorch.compiler.codegen.fusion import MOST_POINTERS

_INT, _WORD = ir.IntType(32), ir.IntType(64)


class _Floats:
    """An LLVM builder, with shorthand for floating-point work."""

    def __init__(self, builder: Any, kind: Any) -> None:
        self.builder, self.kind = builder, kind

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args: getattr(self.builder, name)(*map(self.lifted, args))

    def lifted(self, value: Any) -> Any:
        return self.kind(value) if isinstance(value, float) else _INT(value) if isinstance(value, int) else value

    def call(self, name: str, *args: Any) -> Any:
        signature = ir.FunctionType(self.kind, [self.kind] * len(args))
        name = f"{name}.{self.kind.intrinsic_name}" if name.startswith("llvm") else name
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, signature, name), list(map(self.lifted, args))
        )

    def where(self, a: Any, comparison: str, b: Any, then: Any, otherwise: Any) -> Any:
        return self.select(self.fcmp_ordered(comparison, a, b), then, otherwise)

    def series(self, x: Any, coefficients: Sequence[float]) -> Any:
        """The polynomial in `x` with these coefficients, lowest power first."""
        total = coefficients[-1]
        for coefficient in coefficients[-2::-1]:
            total = self.call("llvm.fmuladd", total, x, coefficient)
        return total


def _exp_parts(f: _Floats, x: Any) -> tuple[Any, Any]:
    """n and e^r - 1, where x = n ln 2 + r and |r| <= ln 2 / 2."""
    n = f.call("llvm.rint", f.fmul(x, 1 / math.log(2)))
    r = f.call("llvm.fmuladd", n, -0.693359375, x)  # ln 2 in two parts, the first of which multiplies exactly
    r = f.call("llvm.fmuladd", n, 0.693359375 - math.log(2), r)
    return f.fptosi(n, _INT), f.fmul(r, f.series(r, [1 / math.factorial(power) for power in range(1, 8)]))


def _two_to_the(f: _Floats, n: Any) -> Any:
    return f.bitcast(f.shl(f.add(n, 127), 23), f.kind)


def _exp(f: _Floats, x: Any) -> Any:
    n, rest = _exp_parts(f, f.where(x, ">", -104.0, f.where(x, "<", 89.0, x, 89.0), -104.0))
    half = f.ashr(n, 1)  # scaling in two steps reaches both infinity and the subnormal numbers
    halfway = f.fmul(f.fadd(rest, 1.0), _two_to_the(f, half))
    return f.where(x, "==", x, f.fmul(halfway, _two_to_the(f, f.sub(n, half))), x)


def _tanh(f: _Floats, x: Any) -> Any:
    # tanh |x| = m / (m + 2), where m = e^(2|x|) - 1
    size = f.call("llvm.fabs", x)
    n, rest = _exp_parts(f, f.fmul(f.where(size, "<", 10.0, size, 10.0), 2.0))
    m = f.call("llvm.fmuladd", rest, _two_to_the(f, n), f.fsub(_two_to_the(f, n), 1.0))
    return f.where(x, "==", x, f.call("llvm.copysign", f.fdiv(m, f.fadd(m, 2.0)), x), x)


def _log(f: _Floats, x: Any) -> Any:
    # x = 2^n m, with m near 1; log m = 2 (s + s^3/3 + s^5/5 + ...), where s = (m - 1) / (m + 1)
    bits = f.bitcast(f.where(x, "<", 2.0**-126, f.fmul(x, 2.0**24), x), _INT)
    n = f.ashr(f.sub(bits, 0x3F3504F3), 23)  # the bits of sqrt(1/2)
    m = f.bitcast(f.sub(bits, f.shl(n, 23)), f.kind)
    s = f.fdiv(f.fsub(m, 1.0), f.fadd(m, 1.0))
    power = f.fsub(f.sitofp(n, f.kind), f.where(x, "<", 2.0**-126, 24.0, 0.0))
    log_m = f.fmul(s, f.series(f.fmul(s, s), [2 / k for k in (1, 3, 5, 7, 9)]))
    result = f.call("llvm.fmuladd", power, math.log(2), log_m)
    return f.where(x, ">", 0.0, f.where(x, "<", math.inf, result, x), f.where(x, "==", 0.0, -math.inf, math.nan))


def _log1p(f: _Floats, x: Any) -> Any:
    # The factor x / (u - 1) makes up for the rounding of u = 1 + x.
    u = f.fadd(x, 1.0)
    corrected = f.fmul(_log(f, u), f.fdiv(x, f.fsub(u, 1.0)))
    return f.where(u, "==", 1.0, x, f.where(u, "==", math.inf, x, corrected))


def _elementary(name: str, for_float32: Callable[[_Floats, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        f = _Floats(builder, args[0].type)
        return for_float32(f, args[0]) if signature.return_type == types.float32 else f.call(name, args[0])

    return intrinsic(lambda typing, x: (x(x), generate))


exp, log, log1p, tanh = map(_elementary, ("exp", "log", "log1p", "tanh"), (_exp, _log, _log1p, _tanh))


@intrinsic
def reciprocal(typing: Any, x: Any) -> Any:
    """1 / x, in the type of x."""
    return x(x), lambda context, builder, signature, args: builder.fdiv(args[0].type(1), args[0])


@intrinsic
def select(typing: Any, test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`."""
    return a(test, a, a), lambda context, builder, signature, args: builder.select(*args)


def _binary(for_floats: Callable[[_Floats, Any, Any], Any], for_integers: Callable[[Any, bool, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(signature.return_type, types.Float):
            return for_floats(_Floats(builder, args[0].type), *args)
        return for_integers(builder, getattr(signature.return_type, "signed", False), *args)

    return intrinsic(lambda typing, a, b: (a(a, a), generate))


def _extreme(name: str, comparison: str) -> Any:
    def of_integers(builder: Any, signed: bool, a: Any, b: Any) -> Any:
        return builder.select((builder.icmp_signed if signed else builder.icmp_unsigned)(comparison, a, b), a, b)

    return _binary(lambda f, a, b: f.call(name, a, b), of_integers)  # a nan wins, as in NumPy


maximum, minimum = _extreme("llvm.maximum", ">"), _extreme("llvm.minimum", "<")
multiply = _binary(lambda f, a, b: f.fmul(a, b), lambda builder, signed, a, b: builder.mul(a, b))
# Numba's own integer arithmetic tells LLVM that nothing overflows, and NumPy's wraps round.
add = _binary(lambda f, a, b: f.fadd(a, b), lambda builder, signed, a, b: builder.add(a, b))
subtract = _binary(lambda f, a, b: f.fsub(a, b), lambda builder, signed, a, b: builder.sub(a, b))
# Only sums may be reordered. Numba's fastmath would also assume that there is no nan or infinity.
add_in_any_order = _binary(
    lambda f, a, b: f.builder.fadd(a, b, flags=["reassoc"]), lambda builder, signed, a, b: builder.add(a, b)
)


def _flipped(builder: Any, bits: Any) -> Any:
    """`bits`, with all but the sign inverted if that is set."""
    sign = builder.ashr(bits, bits.type(bits.type.width - 1))
    return builder.xor(bits, builder.lshr(sign, bits.type(1)))


@intrinsic
def rank(typing: Any, x: Any, of_nan: Any) -> Any:
    """An integer that is ordered as the float `x` is. Their maximum is several times quicker to find."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ordered = _flipped(builder, builder.bitcast(args[0], args[1].type))
        return builder.select(builder.fcmp_unordered("uno", args[0], args[0]), args[1], ordered)

    return of_nan(x, of_nan), generate


@intrinsic
def unranked(typing: Any, rank: Any) -> Any:
    """The float that has this `rank`. The least and the greatest integer are both nan."""
    kind = types.float32 if rank.bitwidth == 32 else types.float64

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(_flipped(builder, args[0]), context.get_value_type(kind))

    return kind(rank), generate


@intrinsic
def hidden(typing: Any, count: Any) -> Any:
    """`count`, in a way that LLVM cannot see through."""
    nothing = ir.InlineAsm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0")
    return types.int64(types.int64), lambda context, builder, signature, args: builder.call(nothing, args)


@intrinsic
def call_address(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of arguments. Any pointer that it returns comes as a number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(_WORD, [one.type for one in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(address, arguments), generate


@intrinsic
def words_at(typing: Any, address: Any) -> Any:
    """A pointer to the int64 at `address`."""
    result = types.CPointer(types.int64)
    return result(address), lambda context, builder, signature, args: builder.inttoptr(args[0], _WORD.as_pointer())


@intrinsic
def data_of(typing: Any, list_address: Any, position: Any) -> Any:
    """Where the elements lie of the NumPy array at `position` in a Python list. Asking from Python would cost more."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def word_at(address: Any, offset: Any) -> Any:
            return builder.load(builder.inttoptr(builder.add(address, offset), _WORD.as_pointer()))

        # After the header that every object has, a list has its length and its items, and an array has its data.
        items = word_at(builder.ptrtoint(args[0], _WORD), _WORD(object.__basicsize__ + 8))
        return word_at(word_at(items, builder.mul(args[1], _WORD(8))), _WORD(object.__basicsize__))

    return types.int64(list_address, types.int64), generate


@intrinsic
def call_kernel(typing: Any, address: Any, count: Any, pointers: Any, first: Any) -> Any:
    """Call the kernel at `address` with `count` of `pointers`, but with `first` in place of the first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        status, done = cgutils.alloca_once_value(builder, _INT(1)), builder.append_basic_block()
        switch = builder.switch(args[1], done)
        for count in range(MOST_POINTERS + 2):
            switch.add_case(_WORD(count), block := builder.append_basic_block())
            builder.position_at_end(block)
            words = [builder.load(builder.gep(args[2], [_WORD(at)])) if at else args[3] for at in range(count)]
            kind = ir.FunctionType(_INT, [_WORD] * count)
            builder.store(builder.call(builder.inttoptr(args[0], kind.as_pointer()), words), status)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(status)

    return types.int32(types.int64, types.int64, pointers, types.int64), generate


@intrinsic
def offset(typing: Any, pointer: Any, count: Any) -> Any:
    """`pointer`, moved on by `count` elements."""
    return pointer(pointer, count), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])

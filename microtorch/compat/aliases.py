"""Second names, and boilerplate, that PyTorch programs use."""

import builtins
import math

from microtorch import ops
from microtorch.arrays import dtypes, kernels
from microtorch.tensors import Tensor

__all__ = [
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool", "half", "float", "double",
    "short", "int", "long", "inf", "nan", "pi", "e", "multiply", "divide", "subtract", "clip", "concat", "concatenate",
    "set_float32_matmul_precision", "bfloat16", "complex64", "complex128", "use_deterministic_algorithms",
    "are_deterministic_algorithms_enabled", "is_floating_point", "absolute", "negative",
]  # fmt: skip

float16, float32, float64 = half, float, double = dtypes.float16, dtypes.float32, dtypes.float64
int16, int32, int64 = short, int, long = dtypes.int16, dtypes.int32, dtypes.int64
int8, uint8, bool = dtypes.int8, dtypes.uint8, dtypes.boolean
inf, nan, pi, e = math.inf, math.nan, math.pi, math.e

multiply, divide, subtract, clip = ops.mul, ops.div, ops.sub, ops.clamp
absolute, negative = ops.abs, ops.neg
concat = concatenate = ops.cat
bfloat16, complex64, complex128 = map(dtypes.Absent, ("bfloat16", "complex64", "complex128"))


def set_float32_matmul_precision(precision: str) -> None:
    """Do nothing: this permits less precise products, and ours stay at full precision."""


def use_deterministic_algorithms(mode: builtins.bool, *, warn_only: builtins.bool = False) -> None:
    """Have sums by index on a GPU made by the CPU instead. Every other op is deterministic anyway."""
    kernels.must_be_deterministic = mode


def are_deterministic_algorithms_enabled() -> builtins.bool:
    """What `use_deterministic_algorithms` was last given."""
    return kernels.must_be_deterministic


def is_floating_point(input: Tensor) -> builtins.bool:
    """Whether the dtype is float16, float32 or float64."""
    return input.is_floating_point()

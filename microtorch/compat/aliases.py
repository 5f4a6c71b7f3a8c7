"""Second names, and boilerplate, that PyTorch programs use."""

import math

from microtorch import ops
from microtorch.arrays import dtypes

__all__ = [
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool", "half", "float", "double",
    "short", "int", "long", "inf", "nan", "pi", "e", "multiply", "divide", "subtract", "clip", "concat", "concatenate",
    "set_float32_matmul_precision",
]  # fmt: skip

float16, float32, float64 = half, float, double = dtypes.float16, dtypes.float32, dtypes.float64
int16, int32, int64 = short, int, long = dtypes.int16, dtypes.int32, dtypes.int64
int8, uint8, bool = dtypes.int8, dtypes.uint8, dtypes.boolean
inf, nan, pi, e = math.inf, math.nan, math.pi, math.e

multiply, divide, subtract, clip = ops.mul, ops.div, ops.sub, ops.clamp
concat = concatenate = ops.cat


def set_float32_matmul_precision(precision: str) -> None:
    """Do nothing: this permits less precise products, and ours stay at full precision."""

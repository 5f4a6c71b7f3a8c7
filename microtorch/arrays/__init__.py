"""Plain NumPy and CuPy arrays, made to behave as PyTorch's tensors do. Nothing here knows of gradients.

Code elsewhere calls `np.tanh(x)` whatever the device: NumPy hands the call to CuPy when `x` is a CuPy array.
"""

from typing import Any, TypeAlias

# A NumPy or CuPy array. Code that also serves derivatives of derivatives may be handed a Tensor under this name.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

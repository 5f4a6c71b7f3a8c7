"""`Tensor` as users know it: its operators and methods, and how to make, convert and print one."""

from microtorch.tensors.tensor import Tensor as Tensor

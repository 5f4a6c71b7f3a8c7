"""`torch.functional`, which programs mostly import by mistake for `torch.nn.functional`."""

from microtorch import broadcast_tensors, cdist, einsum, meshgrid, norm, split, tensordot, unique
from microtorch.compat import unsupported
from microtorch.nn import functional as F

__all__ = ["F", "broadcast_tensors", "cdist", "einsum", "meshgrid", "norm", "split", "tensordot", "unique"]

unsupported.explain_missing_names(__name__)

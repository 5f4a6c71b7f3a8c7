"""`matmul.allow_tf32` may be set, and does nothing: products keep full precision unless CUPY_TF32=1."""

from types import SimpleNamespace

matmul = SimpleNamespace(allow_tf32=False)

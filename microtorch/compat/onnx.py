"""ONNX, which programs may import but not export to."""

from microtorch.compat import unsupported

export = unsupported.function("ONNX export", "save a state_dict(), and export that from PyTorch")


def is_in_onnx_export() -> bool:
    return False


unsupported.explain_missing_names(__name__)

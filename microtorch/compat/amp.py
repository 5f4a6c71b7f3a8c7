"""Mixed precision, which programs may mention but not switch on. As in PyTorch, a GPU's is off with no GPU."""

from __future__ import annotations

import contextlib
from typing import Any

from microtorch import cuda
from microtorch.arrays import errors
from microtorch.compat import unsupported

__all__ = ["autocast", "GradScaler"]


def _require_off(name: str, device: str, enabled: bool) -> None:
    if enabled and device.startswith("cuda") and not cuda.is_available():
        errors.warn(f"{name} is disabled, as there is no GPU")
    elif enabled:
        raise unsupported.setting(f"{name} (mixed precision)", "enabled", enabled)


class autocast(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    """A block in which nothing changes."""

    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        contextlib.nullcontext.__init__(self)
        is_plain = device_type == "cpu" and str(dtype) in (
            "torch.float32",
            "torch.float64",
        )  # PyTorch turns that off too
        _require_off("autocast", device_type, enabled and not is_plain)


class GradScaler:
    """Leaves the loss and the gradients as they are."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _require_off("GradScaler", str(device), enabled)

    def scale(self, outputs: Any) -> Any:
        return outputs

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def unscale_(self, optimizer: Any) -> None:
        """Nothing was scaled."""

    def update(self, new_scale: Any = None) -> None:
        """There is no scale to adjust."""

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """There is no state to take."""


unsupported.explain_missing_names(__name__)

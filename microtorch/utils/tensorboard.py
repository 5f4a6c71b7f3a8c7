"""Logging for TensorBoard, through the tensorboardX package."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from microtorch.tensors import Tensor

try:
    import tensorboardX
except ImportError as error:
    raise ImportError(
        'SummaryWriter needs tensorboardX: run `pip install tensorboardX`, or `pip install ".[tensorboard]"` '
        "from the microtorch checkout"
    ) from error

__all__ = ["SummaryWriter"]


def _plain(value: Any) -> Any:
    """`value` with numbers and NumPy arrays in place of tensors."""
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy() if value.ndim else value.item()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    # tensorboardX imports PyTorch for any value with "torch" in its type's name, so it must not see our tensors.
    @functools.wraps(method)
    def converted(*args: Any, **kwargs: Any) -> Any:
        return method(*map(_plain, args), **_plain(kwargs))

    return converted


class SummaryWriter(tensorboardX.SummaryWriter):
    """Writes scalars, text, histograms and images to `log_dir`, for TensorBoard to show."""

    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        super().__init__(log_dir, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        """The directory that is written to."""
        return self.log_dir

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        """Not offered: it needs PyTorch's tracer."""
        raise NotImplementedError("add_graph needs PyTorch's tracer: log the model with add_text(tag, str(model))")


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(_method))

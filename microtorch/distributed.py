"""Communication between processes, on MPI. Start them with `mpiexec -n 2 python script.py`.

Every function here is collective: all the processes, called ranks, must call it, and in the same order.
Each call first checks that they do.
"""

from __future__ import annotations

import atexit
import enum
import importlib.util
import os
import sys
import time
from typing import Any

import numpy as np

from microtorch.arrays import dtypes, threads
from microtorch.compat import unsupported
from microtorch.tensors import Tensor
from microtorch.tensors.creation import from_numpy

__all__ = [
    "ReduceOp", "is_available", "is_initialized", "init_process_group", "destroy_process_group", "get_rank",
    "get_world_size", "all_reduce", "broadcast", "barrier",
]  # fmt: skip

# Where launchers say how many processes they started: torchrun and its like, Open MPI, MPICH, MVAPICH and srun.
_LAUNCHED = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_HOW_TO_START = "start the processes with `mpiexec -n N python script.py`, using the mpiexec of mpi4py's own MPI"


class ReduceOp(enum.Enum):
    """How `all_reduce` combines the ranks' values."""

    SUM, PRODUCT, MIN, MAX, AVG = "SUM", "PROD", "MIN", "MAX", "AVG"


class _World:
    """All the ranks. It sees to it that when one of them stops early, the others do not wait for it forever."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # RuntimeError: mpi4py is there, but no MPI library
            raise RuntimeError(
                "distributed training needs MPI: run `pip install mpi4py mpich` (on Windows, "
                f"`pip install mpi4py impi-rt`), and {_HOW_TO_START}"
            ) from error
        self.mpi = MPI
        self.require_running()
        self.ranks = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self.ranks.rank, self.ranks.size
        neighbours = self.ranks.Split_type(MPI.COMM_TYPE_SHARED)
        threads.share_among(neighbours.size)
        neighbours.Free()
        self.is_open, self.finished = False, 0  # how many exchanges this rank has finished
        # On leaving, each rank tells the others how many it finished.
        self.others = [rank for rank in range(self.size) if rank != self.rank]
        self.counts = np.full((len(self.others), 1), np.iinfo(np.int64).max)
        self.goodbyes = [self.ranks.Irecv(count, rank) for rank, count in zip(self.others, self.counts)]
        # A rank leaves by exiting, or by a script's own `MPI.Finalize()`, which first deletes COMM_SELF's attributes.
        atexit.register(self._leave)
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), True)
        report = sys.excepthook

        def report_and_end_job(*exception: Any) -> None:
            report(*exception)
            if not MPI.Is_finalized():
                sys.stdout.flush()
                sys.stderr.flush()
                time.sleep(1)  # an abort discards whatever output mpiexec has not yet passed on
                MPI.COMM_WORLD.Abort(1)

        if self.others:
            sys.excepthook = report_and_end_job

    def require_running(self) -> None:
        if self.mpi.Is_finalized() or not self.mpi.Is_initialized():
            raise RuntimeError("MPI is not running: ranks can communicate only between MPI.Init() and MPI.Finalize()")

    def agree_on(self, call: str) -> None:
        """Raise on every rank unless all are making this same call. MPI itself would pair up any two."""
        self.require_running()
        calls = np.full(self.size, call.encode(), "S128")
        self.wait(self.ranks.Iallgather(self.mpi.IN_PLACE, [calls, self.mpi.BYTE]))
        for rank, other in enumerate(calls):
            if other != calls[0]:
                raise RuntimeError(
                    f"the ranks' calls do not match: rank 0 is at {calls[0].decode()}, "
                    f"but rank {rank} is at {other.decode()}"
                )

    def wait(self, request: Any) -> None:
        while not (self.counts <= self.finished).any():
            if self.mpi.Request.Waitany([request, *self.goodbyes]) == 0:
                self.finished += 1
                return
        raise RuntimeError(
            f"rank {self.others[self.counts.argmin()]} has exited, while this one still expects it to take part"
        )

    def _leave(self) -> None:
        atexit.unregister(self._leave)
        count = np.array([self.finished])
        self.mpi.Request.Waitall([*(self.ranks.Isend(count, rank) for rank in self.others), *self.goodbyes])


_world: _World | None = None


def _open_world() -> _World:
    if _world is None or not _world.is_open:
        raise ValueError("the default process group has not been initialized: call init_process_group() first")
    return _world


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Whether `init_process_group` has been called."""
    return _world is not None and _world.is_open


def init_process_group(
    backend: str | None = None, init_method: str | None = None, *, world_size: int = -1, rank: int = -1
) -> None:
    """Join the other ranks. MPI finds them and does the work, whichever `backend` and `init_method` are named."""
    global _world
    if is_initialized():
        raise ValueError("trying to initialize the default process group twice")
    _world = _world or _World()
    if world_size not in (-1, _world.size) or rank not in (-1, _world.rank):
        raise ValueError(f"this is rank {_world.rank} of {_world.size}, not {rank} of {world_size}: {_HOW_TO_START}")
    for name in _LAUNCHED:
        launched = os.environ.get(name, "")
        if world_size == -1 and launched.isdecimal() and int(launched) > _world.size:
            raise RuntimeError(
                f"{name} says that there are {launched} processes, but MPI finds {_world.size}, so they would not "
                f"train together. Launchers such as torchrun are not supported: {_HOW_TO_START}"
            )
    _world.is_open = True


def destroy_process_group() -> None:
    """Stop taking part."""
    _open_world().is_open = False


def get_rank() -> int:
    """This process's number, from 0."""
    return _open_world().rank


def get_world_size() -> int:
    """How many processes there are."""
    return _open_world().size


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM) -> None:
    """Replace `tensor`, on every rank, with the sum of all ranks' tensors, or with what another `op` makes of them."""
    all_reduce_as("all_reduce", tensor, op)


def all_reduce_as(purpose: str, tensor: Tensor, op: ReduceOp) -> None:
    """An `all_reduce` that pairs up only with those of the same `purpose`."""
    world, values = _open_world(), _on_host(tensor)
    world.agree_on(f"{purpose} ({op}, {values.size} of {values.dtype})")
    if not isinstance(op, ReduceOp):
        raise TypeError(f"op must be a ReduceOp, not {op!r}")
    if op is ReduceOp.AVG:
        dtypes.require_floating("ReduceOp.AVG", values)
    # MPI has no arithmetic for float16 or bool.
    values = values.astype({"float16": np.float32, "bool": np.int64}.get(values.dtype.name, values.dtype), copy=False)
    world.wait(
        world.ranks.Iallreduce(
            world.mpi.IN_PLACE, values, getattr(world.mpi, "SUM" if op is ReduceOp.AVG else op.value)
        )
    )
    tensor.detach().copy_(from_numpy(values / world.size if op is ReduceOp.AVG else values).view(tensor.shape))


def broadcast(tensor: Tensor, src: int) -> None:
    """Replace `tensor`, on every rank, with that of rank `src`."""
    world, values = _open_world(), _on_host(tensor)
    world.agree_on(f"broadcast (from rank {src}, {values.size} of {values.dtype})")
    if not 0 <= src < world.size:
        raise ValueError(f"there is no rank {src} among {world.size}")
    world.wait(world.ranks.Ibcast([values, world.mpi.BYTE], src))
    tensor.detach().copy_(from_numpy(values).view(tensor.shape))


def barrier() -> None:
    """Wait until every rank has come this far."""
    _open_world().agree_on("barrier")


def _on_host(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True).flatten()


unsupported.explain_missing_names(__name__)

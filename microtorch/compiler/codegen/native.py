"""Compiling source with Numba, and keeping the machine code on disk, each entry behind its checksum."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target

from microtorch.arrays import threads
from microtorch.compiler.codegen import atomics, intrinsics, tiles
from microtorch.compiler.codegen.fusion import MOST_POINTERS

# A built-in method of the NumPy array that holds `table`. That has a word to set when all is done, the address of
# PyBool_FromLong, and a count of the pointers into inputs: each is its place in the table, its input and an offset.
# Then come the kernels, each as its address, a count and its pointers. If one gives 1, the result is True at once.
_DRIVER = f"""\
@kernel(int64, uint8, result=int64)
def loop(array, list_of_arrays):
    table = words_at(array[{object.__basicsize__ // 8}])
    start = at = 3 + 3 * table[2]
    for i in range(3, start, 3):
        table[start + table[i]] = data_of(list_of_arrays, table[i + 1]) + table[i + 2]
    while table[at]:
        if call_kernel(table[at], table[at + 1], offset(table, at + 2), table[at + 2]):
            return call_address(table[1], (1,))
        at += 2 + table[at + 1]
    table[0] = 1
    return call_address(table[1], (0,))
"""

_HELPER = f"""\
import pickle, sys
sys.path[:], sources = pickle.load(sys.stdin.buffer)
from {__name__} import load
for source in sources:
    load(source)
"""
_WORTH_A_HELPER = 24  # kernels; a process takes as long to start as half of them do to compile
_INTRINSICS = intrinsics, atomics, tiles


def vectors() -> tuple[int, int]:
    """The size in bytes of this processor's vector registers, and how many it has."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    if "+avx512f" in features.split(","):
        return 64, 32
    return (32, 16) if "+avx" in features.split(",") else (16, 16 if triple.startswith("x86") else 32)


class _Plain(Compiler):
    """Numba's pipeline, less what only richer Python than a kernel's needs."""

    def define_pipelines(self) -> Any:
        self.state.flags.no_rewrites, self.state.flags.enable_ssa = True, False
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [one for one in pipeline.passes if "inline" not in one[1]]
        return [pipeline]


class _NoAliases(_Plain):
    """Tells LLVM that what a kernel writes through one pointer it never reaches through another."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


@functools.cache
def load(source: str) -> int:
    """The address of the compiled function `loop` of `source`. Numba keeps all machine code until the process ends."""
    name, codegen = _name_of(source), cpu_target.target_context.codegen()
    with contextlib.suppress(OSError):
        entry = (_cache_folder() / name).read_bytes()
        if _digest(name.encode() + entry[32:]) == entry[:32]:
            symbol, code = pickle.loads(entry[32:])
            return codegen.unserialize_library(code).get_pointer_to_function(symbol)
    function = _compiled(source, name)
    contents = pickle.dumps((function.native_name, function._library.serialize_using_object_code()))
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=_cache_folder()) as folder:
        Path(folder, name).write_bytes(_digest(name.encode() + contents) + contents)
        Path(folder, name).replace(_cache_folder() / name)
    return function.address


@contextlib.contextmanager
def with_helpers(sources: list[str]) -> Iterator[None]:
    """While the block loads `sources` from the first on, other processes compile them into the cache from the last."""
    with contextlib.ExitStack() as helpers:
        with contextlib.suppress(OSError):  # then the block does it all
            missing = [one for one in dict.fromkeys(sources) if not (_cache_folder() / _name_of(one)).exists()]
            count = min(threads.get_num_threads() - 1, len(missing) // _WORTH_A_HELPER)
            has_python = sys.executable and not getattr(sys, "frozen", False)
            for first in range(count if has_python else 0):
                job = helpers.enter_context(tempfile.TemporaryFile())
                pickle.dump((sys.path, missing[::-1][first::count]), job)
                job.seek(0)
                command, nowhere = [sys.executable, "-P", "-c", _HELPER], subprocess.DEVNULL
                helper = helpers.enter_context(subprocess.Popen(command, stdin=job, stdout=nowhere, stderr=nowhere))
                helpers.callback(helper.kill)
        yield


def driver(table: np.ndarray) -> Callable[[list[np.ndarray]], bool]:
    """The function that works through `table`. A call through ctypes would take longer than many programs do."""
    table[1] = address_of(ctypes.pythonapi.PyBool_FromLong)
    new = python_function(
        "PyCFunction_NewEx", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p, result=ctypes.py_object
    )
    return new(_method_definition(), table, None)


@functools.cache
def _method_definition() -> int:
    """The address of a PyMethodDef, and then its name. It is never freed, as functions read it until they are."""
    address, takes_one_argument = python_function("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)(5, 8), 8
    (ctypes.c_int64 * 3).from_address(address)[:] = [address + 32, load(_DRIVER), takes_one_argument]
    return address


def python_function(name: str, *argument_types: Any, result: Any = ctypes.c_void_p) -> Any:
    """A function of Python's C API."""
    return ctypes.PYFUNCTYPE(result, *argument_types)((name, ctypes.pythonapi))


def address_of(function: Any) -> int:
    """Where a ctypes function lies."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _compiled(source: str, name: str) -> Any:
    def kernel(*dtypes: Any, numbers: int = 0, is_private: bool = True, result: Any = numba.int32) -> Any:
        signature = result(*map(numba.types.CPointer, dtypes), *[numba.int64] * numbers)
        return numba.cfunc(signature, error_model="numpy", pipeline_class=_NoAliases if is_private else _Plain)

    scalars = (numba.types.Number, numba.types.Boolean)
    scope: dict[str, Any] = {key: value for key, value in vars(numba.types).items() if isinstance(value, scalars)}
    for module in _INTRINSICS:
        scope |= vars(module)
    scope |= {"np": np, "kernel": kernel, "__name__": name}
    exec(compile(source, f"<{name}>", "exec"), scope)
    return scope["loop"]


def _name_of(source: str) -> str:
    return "kernel_" + _digest(_fingerprint() + source.encode()).hex()


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@functools.cache
def _fingerprint() -> bytes:
    """Everything besides its source that a kernel's code depends on."""
    setting = numba.__version__, sys.version, cpu_target.target_context.codegen().magic_tuple(), MOST_POINTERS
    files = [__file__, *(str(module.__file__) for module in _INTRINSICS)]
    return _digest(b"".join(Path(file).read_bytes() for file in files) + repr(setting).encode())


def _cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "microtorch"
    folder = Path(os.environ.get("MICROTORCH_CACHE_DIR") or usual)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"others can write to {folder}, so code from there must not be run")
    return folder

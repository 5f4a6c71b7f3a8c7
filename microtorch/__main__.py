"""Run a PyTorch script on microtorch, unchanged:

python -m microtorch [--compile] script.py [ARGS ...]

--compile  compile whatever repeats in the script
"""

from __future__ import annotations

import builtins
import re
import runpy
import sys
import traceback
from pathlib import Path
from types import ModuleType, TracebackType

import microtorch
from microtorch.compat import as_torch, unsupported


def what_is_missing(error: BaseException) -> str | None:
    """What to say if `error` is that something of ours lacks a name or an argument."""
    if isinstance(error, ImportError) and (error.name or "").partition(".")[0] in (
        "microtorch",
        "torch",
        "torchvision",
    ):
        wanted = re.match(r"cannot import name '(\w+)'", str(error))
        return (
            unsupported.about(str(error.name), wanted[1], dir(sys.modules[str(error.name)])) if wanted else str(error)
        )
    if isinstance(error, AttributeError) and error.name:
        if error.obj is None or isinstance(error.obj, ModuleType):  # our modules explain themselves
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            return str(error) if frames[-1].f_globals.get("__name__", "").startswith("microtorch") else None
        if isinstance(error.obj, microtorch.Tensor):
            return unsupported.about("microtorch.Tensor", error.name, dir(error.obj))
        if isinstance(error.obj, microtorch.nn.Module):  # most of whose attributes are the user's own
            found = unsupported.about("microtorch.nn.Module", error.name, ())
            return found if unsupported.OFFERS_A_PART in found else None
    if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        return f"If PyTorch takes this argument, it is not offered here. {unsupported.advice()}"
    return None


def package_that_asked(error: BaseException) -> str | None:
    """The installed package whose code raised `error`, unless that was the user's own."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("microtorch", "importlib"):
            return package if {"site-packages", "dist-packages"} & set(Path(frame.f_code.co_filename).parts) else None
    return None


def report(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    """Print an uncaught error from the script's first frame on, with an explanation if a part of PyTorch is missing."""
    missing, ours = what_is_missing(error), (main.__code__.co_filename, runpy.run_module.__code__.co_filename)
    if missing and (package := package_that_asked(error)):
        error.add_note(f"The package {package} needs real PyTorch: run this script with `python`, or do without it.")
    elif missing and missing != str(error):
        error.add_note(missing)
    while frames is not None and frames.tb_frame.f_code.co_filename in ours:
        frames = frames.tb_next
    sys.__excepthook__(kind, error.with_traceback(frames), frames)


def main() -> None:
    if compiles := sys.argv[1:2] == ["--compile"]:
        del sys.argv[1]
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if len(sys.argv) > 1 else sys.stderr)
        sys.exit(0 if len(sys.argv) > 1 else 2)
    script = Path(sys.argv[1])
    if not script.is_file():
        sys.exit(f"microtorch: cannot run {str(script)!r}: there is no such file")
    # The script sees what `python script.py` would show it.
    del sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    as_torch.in_this_process()
    as_torch.in_child_processes()
    sys.excepthook = report
    if compiles:
        from microtorch.compiler.capture.entry import follow_this_thread

        follow_this_thread(script.name)
    # Unlike with `runpy`, it stays `__main__` after its last line, when a pool may still have to pickle its functions.
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=str(script.absolute()), __builtins__=builtins)
    exec(compile(script.read_bytes(), script.absolute(), "exec", dont_inherit=True), vars(module))


if __name__ == "__main__":
    main()

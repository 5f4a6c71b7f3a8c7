"""Run a PyTorch script on microtorch, unchanged:

python -m microtorch [--compile] script.py [ARGS ...]

--compile  compile whatever repeats in the script
"""

from __future__ import annotations

import builtins
import runpy
import sys
from pathlib import Path
from types import ModuleType, TracebackType

from microtorch.compat import as_torch
from microtorch.compat.unsupported import ADVICE


def is_about_microtorch(error: BaseException) -> bool:
    """Whether `error` says that a name or an argument is missing from something of ours."""
    if isinstance(error, ImportError):
        return (error.name or "").partition(".")[0] in ("microtorch", "torch")
    if isinstance(error, AttributeError):
        owner = error.obj if isinstance(error.obj, (type, ModuleType)) else type(error.obj)
        return getattr(owner, "__module__", owner.__name__).startswith("microtorch")
    return isinstance(error, TypeError) and "unexpected keyword argument" in str(error)


def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Print an uncaught error from the script's first frame on, with a pointer if a part of PyTorch is missing."""
    frames, ours = traceback, (main.__code__.co_filename, runpy.run_module.__code__.co_filename)
    while frames is not None and frames.tb_frame.f_code.co_filename in ours:
        frames = frames.tb_next
    if is_about_microtorch(error) and ADVICE not in str(error):
        error.add_note(f"If PyTorch has this, it is not offered here. {ADVICE}")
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

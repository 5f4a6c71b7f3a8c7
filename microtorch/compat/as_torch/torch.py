"""What `import torch` finds in a process that was started under `python -m microtorch`."""

import sys

import microtorch
from microtorch.compat import as_torch

if __name__ == "torch":
    as_torch.in_this_process()  # for `torch.nn` and the rest
    sys.modules["torch"] = microtorch

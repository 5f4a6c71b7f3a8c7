"""What `import torchvision` finds in a process that was started under `python -m microtorch`."""

import importlib
import sys

if __name__ == "torchvision":
    importlib.import_module("torch")  # this folder's, which answers for `torchvision.datasets` and the rest
    sys.modules["torchvision"] = importlib.import_module("microtorch.vision")

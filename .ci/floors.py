"""Print the oldest versions that pyproject.toml admits: Python's with `python`, and else the packages', for pip."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]

if sys.argv[1:] == ["python"]:
    print(project["requires-python"].removeprefix(">="))
else:
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in group:
            if floor := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
                print(f"{floor[1]}=={floor[2]}")

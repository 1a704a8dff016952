"""Prints each dependency of pyproject.toml, pinned to its lowest declared version.

`make lowest-check` installs these. torch and torchvision are left to constraints.txt.
"""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def pins() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"].values()
    declared = [*project["dependencies"], *(each for extra in extras for each in extra)]
    lowest = [
        re.sub(r">=([^,;]+).*", r"==\1", each)
        for each in declared
        if not each.startswith(("torch>", "torchvision>", "headtohead["))
    ]
    tested = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    return lowest + [each for each in tested if each.startswith(("torch=", "torchvision="))]


if __name__ == "__main__":
    print("\n".join(pins()))

"""Prints each direct dependency pinned to its lower bound, for pip. Torch and its twin torchvision stay as they are."""

from pathlib import Path

import tomlkit

project = tomlkit.parse((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, bound = requirement.split(">=")
    if name not in ("torch", "torchvision"):
        print(f"{name}=={bound}")

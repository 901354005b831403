"""Finding banks and reading their headers, without the seconds that importing torch takes."""

import json
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from safetensors import safe_open

from ..system.errors import RepgError, explained
from ..system.files import StrPath, check_format

BANK_FORMAT = 3
SUFFIX = ".safetensors"


def shipped_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    # The folder is inside the package in a wheel, and beside it in a checkout.
    return package / "prototypes" if (package / "prototypes").is_dir() else package.parent / "prototypes"


def shipped_banks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob(f"*{SUFFIX}"))}


def is_bank(name: StrPath) -> bool:
    return (isinstance(name, str) and name in shipped_banks()) or Path(name).suffix.lower() == SUFFIX


def find_bank(name: StrPath) -> Path:
    """Only text names a shipped bank: Path("imagenet") is the user's own."""
    if not isinstance(name, str | os.PathLike):
        raise RepgError(f"A {type(name).__name__} does not name a bank. Give its path, or a shipped bank's name.")
    path = (shipped_banks().get(name) if isinstance(name, str) else None) or Path(name).expanduser()
    if not path.is_file():
        shipped = ", ".join(shipped_banks())
        raise RepgError(f"There is no bank {name}. Give a file from `repg prototypes build`, or one of: {shipped}.")
    return path


def read_header(path: Path) -> dict[str, Any]:
    with reading(path), safe_open(path, "numpy") as file:
        header: dict[str, Any] = json.loads((file.metadata() or {}).get("repg", "{}"))
        if not header:
            raise ValueError("it has no repg header")
        check_format(header["format"], BANK_FORMAT, f"The bank {path}")
        return header | {"prototypes": file.get_slice("prototypes").get_shape()[0]}


def reading(path: Path) -> AbstractContextManager[None]:
    return explained(f"{path} is not a whole bank", "Build it again with `repg prototypes build`.")

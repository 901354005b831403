"""Upper bounds on input, set above what people really bring."""

import zipfile
from pathlib import Path

from .errors import RepgError

PIXELS_PER_IMAGE = 160_000_000
BYTES_PER_IMAGE = 2**30
BYTES_PER_TABLE = 2**30
BYTES_PER_CLASS_LIST = 2**24
BYTES_PER_TAR_HEADER = 2**20
IMAGES = 20_000_000
CLASSES = 50_000
PROTOTYPES_PER_CLASS = 1_000
FEATURE_WIDTH = 8_192
ENCODER_SIZE = 1_024
SEEDS = 1_000_000
LARGEST_SEED = 2**32 - 1
VARIANTS = 100
ARCHIVE_EXPANSION = 200  # times the archive's own size, once it unpacks to more than BYTES_PER_IMAGE


def check(amount: int, limit: int, what: str, remedy: str) -> None:
    if amount > limit:
        raise RepgError(f"{what} is {amount:,}, over the limit of {limit:,}. {remedy}")


def check_archive(path: Path) -> None:
    """Refuse a zip that unpacks to far more than real images or weights do."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_expansion(unpacked, path)


def check_expansion(unpacked: int, path: Path) -> None:
    if unpacked > BYTES_PER_IMAGE:
        allowed = max(BYTES_PER_IMAGE, ARCHIVE_EXPANSION * path.stat().st_size)
        remedy = "If you trust it, store it uncompressed."
        check(unpacked, allowed, f"The unpacked size of {path.name} in bytes", remedy)

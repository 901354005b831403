"""What a file's name says that it holds, and a word on those that hold images and are not read."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from ..system.errors import RepgError

# JPEG XL cannot be decoded, and is listed so that each such file is reported.
IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".avif"),
    *(".heic", ".heif", ".hif", ".jxl"),
)
TARS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARRAYS = (".npz", ".npy", ".h5", ".hdf5")
TEXT_TABLES = (".csv", ".tsv", ".txt")
TABLES = (*TEXT_TABLES, ".json", ".jsonl")

_SOURCES = (".zip", ".parquet", *TARS, *ARRAYS)
_UNSUPPORTED = (
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".raw", ".psd", ".xcf", ".svg", ".eps", ".exr"),
    *(".hdr", ".jp2", ".j2k", ".tga", ".dds", ".pcx", ".pbm", ".pnm", ".qoi", ".ico", ".apng", ".mpo", ".dcm", ".nii"),
    *(".fits", ".mp4", ".mov", ".avi", ".mkv", ".webm", ".7z", ".rar", ".gz", ".zst", ".arrow", ".tfrecord"),
    *(".tfrecords", ".mdb", ".mat", ".rec", ".pkl", ".pickle"),
)
_PICKLE = re.compile(r"(^|/)((train_|val_)?data_batch_[0-9]+|test_batch|cifar-100-python/train|[^/]*\.(pkl|pickle))$")

log = logging.getLogger(__name__)


def has_suffix(name: str, suffixes: str | tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def is_clutter(path: str) -> bool:
    """Hidden files, and what systems leave in folders."""
    return any(
        (name.startswith(".") and name not in (".", "..")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
        for name in path.split("/")
    )


def stem(name: str) -> str:
    """Without its suffix, of which .tar.gz is one."""
    return re.sub(r"(\.tar)?\.[^./]*$", "", name, flags=re.IGNORECASE)


def report_passed_over(source: Path, names: Collection[str], used: Collection[str]) -> None:
    """Name the files that may hold images. One with the stem of a used image is its raw file or its latents."""
    if unread := _may_hold_images(set(names).difference(used)):
        stems = {stem(name) for name in used if has_suffix(name, IMAGES)}
        if unread := [name for name in unread if stem(name) not in stems]:
            shown = ", ".join(unread[:5]) + (", ..." if len(unread) > 5 else "")
            log.warning(
                "Did not read %d files in %s that may hold images: %s. %s", len(unread), source, shown, _remedy(unread)
            )


def no_images(source: Path, names: Collection[str]) -> RepgError:
    """Why none of these files can be read, and what to give instead."""
    refuse_pickles(source, names)
    if unread := _may_hold_images(names):
        return RepgError(f"There are no images in {source}, only files such as {unread[0]}. {_remedy(unread)}")
    return RepgError(f"There are no images in {source}. Put JPEG, PNG or WebP files there, or in class folders.")


def refuse_pickles(source: Path, names: Collection[str]) -> None:
    if any(map(_PICKLE.search, names)):
        raise RepgError(
            f"{source} holds pickles, which can run code, so repg never loads them. Give class folders, an .npz or "
            "parquet files: CIFAR-10's are in uoft-cs/cifar10 on Hugging Face."
        )


def _may_hold_images(names: Collection[str]) -> list[str]:
    suffixes = (*_SOURCES, *_UNSUPPORTED)
    return sorted(name for name in names if has_suffix(name, suffixes) and not name.endswith("metadata.parquet"))


def _remedy(unread: list[str]) -> str:
    if has_suffix(unread[0], _SOURCES):
        return "Give such a file as the source, or unpack it."
    return "Save their images as JPEG, PNG or WebP."

"""Small data sets in the layouts that people bring."""

import io
import json
import tarfile
import zipfile

from helpers import FIXTURES, picture

import repg

CASES = FIXTURES / "cases"


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def contents(files):
    """A number stands for the PNG of that `picture`."""
    for name, value in files.items():
        value = encoded(picture(value)) if isinstance(value, int) else value
        yield name, value.encode() if isinstance(value, str) else value


def tar_bytes(files, compression=""):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, data in contents(files):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def store(path, files):
    """As a folder, a zip or a tar, by the suffix of `path`."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in contents(files):
                archive.writestr(name, data)
    elif ".tar" in path.suffixes:
        path.write_bytes(tar_bytes(files, path.name.partition(".tar.")[2]))
    else:
        for name, data in contents(files):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


def write_parquet(path, images, names=None, group_size=2, **columns):
    """In the layout of Hugging Face's `datasets`. `names` makes the column "label" a ClassLabel."""
    import pyarrow.parquet

    table = pyarrow.table({"image": [{"bytes": data, "path": "x.png"} for data in images], **columns})
    features = {"image": {"_type": "Image"}} | ({"label": {"names": names, "_type": "ClassLabel"}} if names else {})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=group_size)
    return path


def labels_of(source):
    """The class of each image, or None."""
    labels = repg.open_images(source).labels
    return labels and labels.names

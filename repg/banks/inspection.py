"""What a person wants to know about a bank, and about images beside it."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..encoders import Encoder
from ..encoders.extractor import EncoderExtractor
from ..imaging.pictures import grid
from ..labels.classes import describe, synonyms
from ..sources import Images, open_images
from ..system.errors import RepgError, explained
from ..system.progress import Progress, silent
from .bank import Bank

_SHEET_CLASSES, _SHEET_COLUMNS = 200, 20


def summarise(bank: Bank) -> dict[str, Any]:
    return {
        "encoder": bank.encoder.name,
        "size": bank.encoder.size,
        "classes": list(bank.classes),
        "prototypes": len(bank.prototypes),
        "images": int(bank.counts.sum()),
        "skipped": bank.skipped,
        "selection": bank.selection,
        "k": bank.k,
        "thumbnails": bank.saves_thumbnails,
        "accuracy": bank.accuracy,
        "accuracy_images": bank.accuracy_images,
        "most_alike": _most_alike(bank),
    }


def describe_bank(bank: Bank) -> list[list[str]]:
    """The summary in words, as (heading, text)."""
    facts = summarise(bank)
    names = ", ".join(map(describe, bank.classes[:12])) + (", ..." if len(bank.classes) > 12 else "")
    accuracy = "not measurable: it takes two classes, and a class with two images"
    if bank.accuracy is not None:
        accuracy = f"{bank.accuracy:.1%} of {bank.accuracy_images:,} held-out images are nearest their own class"
    rows = [
        ["encoder", bank.encoder.name + (f" at {bank.encoder.size} px" if bank.encoder.size else "")],
        ["classes", f"{len(bank.classes):,}: {names}"],
        ["prototypes", f"{facts['prototypes']:,} ({bank.selection}, K={bank.k})"],
        ["images", f"{facts['images']:,}" + (f" ({bank.skipped:,} more were unreadable)" if bank.skipped else "")],
        ["thumbnails", "kept in the bank" if facts["thumbnails"] else "none"],
        ["separation", accuracy],
    ]
    if alike := facts["most_alike"]:
        rows.append(
            ["most alike", f"{' and '.join(map(describe, alike['classes']))} (cosine {alike['similarity']:.2f})"]
        )
    return rows


def _most_alike(bank: Bank) -> dict[str, Any] | None:
    """The two classes that the bank tells apart least."""
    if len(bank.classes) < 2:
        return None
    unit = bank.space(bank.prototypes)
    centres = F.normalize(torch.zeros(len(bank.classes), unit.shape[1]).index_add_(0, bank.labels, unit))
    rivals = [(part @ centres.T).topk(2) for part in centres.split(512)]  # the best match of each is itself
    similarities, pairs = torch.cat([r.values[:, 1] for r in rivals]), torch.cat([r.indices for r in rivals])
    names = [bank.classes[index] for index in sorted(pairs[similarities.argmax()].tolist())]
    return {"classes": names, "similarity": round(similarities.max().item(), 4)}


def contact_sheet(bank: Bank) -> Image.Image:
    """A row of chosen images for each class. A mean is shown by the image most like it."""
    if bank.thumbnails is None:
        raise RepgError("This bank has no thumbnails. Build it again with --sheet, or with --thumbnails.")
    rows = [list(row[:_SHEET_COLUMNS].numpy()) for row in bank.thumbnails.split(bank.labels.bincount().tolist())]
    captions = [synonyms(name)[0] for name in bank.classes]
    if len(rows) > _SHEET_CLASSES:
        rows, captions = (
            [*rows[:_SHEET_CLASSES], []],
            [*captions[:_SHEET_CLASSES], f"and {len(rows) - _SHEET_CLASSES} more"],
        )
    return grid(rows, captions)


@torch.no_grad()
def similarity(
    images: Images, bank: Bank, encoder: Encoder, target: str | None = None, progress: Progress = silent
) -> Tensor:
    """Each image's similarity to the nearest prototype of class `target`, or of any class."""
    encoder.spec.check_fits(bank.encoder)
    rows = slice(None) if target is None else bank.labels == bank.class_list.find(target)
    opened, extractor, features = open_images(images), EncoderExtractor(encoder), []
    for batch in torch.arange(len(opened)).split(encoder.batch_size):
        with explained(f"Could not read {opened.name}", "Remove its damaged images."):
            pixels = [np.asarray(opened.read(index, at_least=2 * encoder.size)) for index in batch.tolist()]
        features.append(extractor.extract(pixels)["features"].cpu())
        progress("Scoring", int(batch[-1]) + 1, len(opened))
    return (bank.space(torch.cat(features)) @ bank.space(bank.prototypes[rows]).T).amax(1)

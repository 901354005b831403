"""What a person wants to know about a bank, and about images beside it."""

from collections.abc import Sequence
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
_MOST_STAND_INS = 1000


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
    rows = [
        ["encoder", bank.encoder.name + (f" at {bank.encoder.size} px" if bank.encoder.size else "")],
        ["classes", f"{len(bank.classes):,}: {names}"],
        ["prototypes", f"{facts['prototypes']:,} ({bank.selection}, K={bank.k})"],
        ["images", f"{facts['images']:,}" + (f" ({bank.skipped:,} more were unreadable)" if bank.skipped else "")],
        ["thumbnails", "kept in the bank" if facts["thumbnails"] else "not saved"],
        ["separation", _separation(bank)],
    ]
    if alike := facts["most_alike"]:
        rows.append(
            ["most alike", f"{' and '.join(map(describe, alike['classes']))} (cosine {alike['similarity']:.2f})"]
        )
    return rows


def describe_nearness(similarities: Tensor, bank: Bank) -> str:
    """Their mean, beside what real images reach."""
    real = bank.real_nearness
    return f"Nearness {similarities.mean():.2f}" + (f"; real images {real[0]:.2f}." if real else ".")


def _separation(bank: Bank) -> str:
    if bank.accuracy is not None:
        return f"{bank.accuracy:.1%} of {bank.accuracy_images:,} held-out images are nearest their own class"
    if len(bank.classes) == 1:
        return "none to measure, with one class"
    # No images were held out, as in a combined bank, so each prototype with a class-mate stands in for one.
    rows = (bank.labels.bincount()[bank.labels] > 1).nonzero()[:, 0]
    if not len(rows):
        return "none to measure, with one prototype a class"
    rows, unit = rows[:: -(-len(rows) // _MOST_STAND_INS)], bank.space(bank.prototypes)
    nearest = torch.cat([(unit[part] @ unit.T).scatter(1, part[:, None], -2).argmax(1) for part in rows.split(64)])
    share = (bank.labels[nearest] == bank.labels[rows]).float().mean()
    return f"{share:.1%} of {len(rows):,} prototypes are nearest another of their own class"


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
    images: Images, bank: Bank, encoder: Encoder, target: str | Sequence[str] | None = None, progress: Progress = silent
) -> Tensor:
    """Each image's similarity to the nearest prototype of class `target`, which may name one for each, or of any."""
    encoder.spec.check_fits(bank.encoder)
    classes = [bank.class_list.find(name) for name in ([target] if isinstance(target, str) else target or ())]
    opened, extractor, features = open_images(images), EncoderExtractor(encoder), []
    for batch in torch.arange(len(opened)).split(encoder.batch_size):
        with explained(f"Could not read {opened.name}", "Remove its damaged images."):
            pixels = [np.asarray(opened.read(index, at_least=2 * encoder.size)) for index in batch.tolist()]
        features.append(extractor.extract(pixels)["features"].cpu())
        progress("Scoring", int(batch[-1]) + 1, len(opened))
    similarities = bank.space(torch.cat(features)) @ bank.space(bank.prototypes).T
    if classes:
        similarities = similarities.masked_fill(bank.labels != torch.tensor(classes)[:, None], -2)
    return similarities.amax(1)

"""Making a bank from words, with an encoder that embeds text and images alike."""

from collections.abc import Sequence

import torch

from ..encoders import Encoder
from ..labels.classes import synonyms
from ..system import limits
from ..system.errors import RepgError
from .bank import Bank
from .space import Space

_TEMPLATES = ("{}", "a photo of {}", "a good photo of {}", "a close-up photo of {}", "a detailed picture of {}")


def bank_from_text(texts: Sequence[str], encoder: Encoder) -> Bank:
    """One class for each name or prompt, with a prototype for each of a few wordings."""
    if encoder.embed_text is None:
        raise RepgError(f"{encoder.spec.name} cannot embed text. Use --encoder clip, or another open_clip model.")
    classes = tuple(dict.fromkeys(text.strip() for text in texts if text.strip()))
    if not classes:
        raise RepgError("There is no text to build from. Give at least one class name or prompt.")
    limits.check(len(classes), limits.CLASSES, "The number of classes", "Give fewer.")
    subjects = [synonyms(name)[0] if name[1:].isdigit() else name for name in classes]
    prototypes = encoder.embed_text([template.format(subject) for subject in subjects for template in _TEMPLATES])
    labels = torch.arange(len(classes)).repeat_interleave(len(_TEMPLATES))
    # Statistics of texts say nothing about images, so the space stays plain.
    space, counts = Space.plain(prototypes.shape[1]), torch.zeros(len(classes), dtype=torch.int64)
    return Bank(encoder.spec, classes, prototypes.cpu(), labels, counts, space, "text", len(_TEMPLATES))

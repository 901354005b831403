"""What a guidance node says after sampling: whether it acted, and how near the images came."""

from comfy_execution.utils import get_executing_context
from torch import Tensor

from ..repg.banks.inspection import describe_nearness, similarity
from ..repg.guidance import PIXELS, Guide, Trajectory
from ..repg.imaging.pictures import to_uint8
from ..repg.labels.classes import describe
from . import node_text


class RunReport:
    """Made while its node runs. One MODEL may feed several samplers, and each adds its own lines."""

    def __init__(self) -> None:
        self._node_id = get_executing_context().node_id
        self._prompt_id: str | None = None
        self._entries: dict[str, str] = {}

    def add(self, guide: Guide, guided: Trajectory, finished: Tensor | None) -> None:
        """`finished` is the last x0, or None if another sampler goes on from here."""
        sampler = get_executing_context()
        if sampler.prompt_id != self._prompt_id:
            self._prompt_id, self._entries = sampler.prompt_id, {}
        self._entries[sampler.node_id] = _outcome(guide, guided, finished)
        node_text.show("\n".join(self._entries.values()), self._node_id)


def _outcome(guide: Guide, guided: Trajectory, finished: Tensor | None) -> str:
    steps = len(guided.schedule)
    if not guided.guided_steps:
        return f"Guided 0 of {steps} steps: this pass is outside the range."
    chosen, bank = guided.targets.prototypes, guide.bank
    classes = None if chosen is None else [bank.classes[label] for label in bank.labels[chosen.cpu()].tolist()]
    names = set(classes or ())
    target = describe(names.pop()) if len(names) == 1 else guide.target_in_words
    lines = [f"Guided {guided.guided_steps} of {steps} steps.", f"{str(guide.wanted.aim).capitalize()}: {target}."]
    if finished is not None:
        decoder = guide.rule.decoder
        images = [to_uint8(decoder(latent[None].to(guide.device))) for latent in finished]
        lines.append(describe_nearness(similarity(images, bank, guide.encoder, classes), bank))
        if decoder is not PIXELS:
            lines.append("That is through guidance's decoder.")
    return "\n".join(lines)

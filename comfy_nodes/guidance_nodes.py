"""The guidance nodes, MODEL to MODEL."""

from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..repg.banks.choice import BankMaker
from ..repg.guidance.defaults import settle, target_classes
from ..repg.guidance.masks import read_mask
from ..repg.guidance.rules import rule_named
from ..repg.settings.guidance import AIMS, LOSSES, Guidance
from .latent_decoders import DECODERS, choose_decoder
from .sampler_hook import SamplerHook, check_guidable
from .wires import PROTOTYPES, Prototypes

_AUTO = "auto"


def _schema(node: type, title: str, description: str, more: list[Any]) -> io.Schema:
    inputs = [
        io.Model.Input("model", tooltip="Any image model."),
        PROTOTYPES.Input("prototypes", tooltip="The real images to guide toward."),
        io.String.Input(
            "class_name", default="nearest", tooltip="A class of the bank; nearest; or all, for each in turn."
        ),
        io.Combo.Input(
            "aim",
            options=[_AUTO, *AIMS],
            tooltip="resemble looks like your photos, refine mends the prompt's subject, steer supplies a class.",
        ),
        io.Float.Input(
            "strength",
            default=1.0,
            min=0.0,
            max=5.0,
            step=0.05,
            tooltip="1 is the tuned strength for the aim, and 0 is off.",
        ),
        *more,
        io.Vae.Input(
            "vae", optional=True, tooltip="The model's VAE, which lets guidance see finer detail. It is never changed."
        ),
    ]
    outputs = [io.Model.Output(tooltip="The guided model, for any sampler.")]
    return io.Schema(node.__name__, title, "RepG", inputs, outputs, description=description)


class RepGGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _schema(cls, "RepG Guidance", "Guide a model toward prototypes of real images.", [])

    @classmethod
    def execute(cls, **inputs: Any) -> io.NodeOutput:
        return io.NodeOutput(_guided(**inputs))


class RepGGuidanceAdvanced(RepGGuidance):
    @classmethod
    def define_schema(cls) -> io.Schema:
        more = [
            io.Float.Input(
                "start_percent", default=0.0, min=0.0, max=1.0, step=0.01, tooltip="Guide no earlier than this."
            ),
            io.Float.Input(
                "end_percent", default=1.0, min=0.0, max=1.0, step=0.01, tooltip="Guide no later than this."
            ),
            io.Combo.Input("loss", options=list(LOSSES), tooltip="contrastive also moves away from other classes."),
            io.Float.Input(
                "temperature",
                default=rule_named(None).defaults("refine")["temperature"],
                min=0.01,
                max=10.0,
                step=0.01,
                tooltip="Lower eases off sooner.",
            ),
            io.Combo.Input(
                "decoder",
                options=list(DECODERS),
                tooltip="auto is fitted with a VAE and preview without. full is slow.",
            ),
            io.Mask.Input("mask", optional=True, tooltip="Guide only where it is white."),
            PROTOTYPES.Input("negative", optional=True, tooltip="Prototypes to move away from."),
            io.Float.Input(
                "colour",
                default=1.0,
                min=0.0,
                max=1.0,
                step=0.05,
                optional=True,
                tooltip="How much of the prototypes' colour and contrast steer and resemble take.",
            ),
        ]
        return _schema(
            cls, "RepG Guidance (Advanced)", "RepG Guidance, with timing, loss, decoder, mask and negatives.", more
        )


def _guided(
    model: Any,
    prototypes: Prototypes,
    class_name: str,
    aim: str,
    strength: float,
    vae: Any = None,
    start_percent: float = 0,
    end_percent: float = 1,
    loss: str | None = None,
    temperature: float | None = None,
    decoder: str = "auto",
    mask: Tensor | None = None,
    negative: Prototypes | None = None,
    colour: float | None = None,
) -> Any:
    if strength == 0:
        return model
    check_guidable(model)
    target = prototypes.target(class_name)
    wanted = Guidance(
        prototypes=prototypes.bank,
        classes=(target,) if target else (),
        aim=None if aim == _AUTO else aim,
        loss=loss,
        temperature=temperature,
        colour=colour,
        mask=None if mask is None else read_mask(mask),
        negatives=negative and negative.to_suit(prototypes),
    )
    wanted = settle(wanted, BankMaker(wanted), conditioned=getattr(model.model, "classes", True) != ())
    target_classes(wanted)  # a wrong name is this node's mistake, not the sampler's
    return SamplerHook(
        replace(wanted, strength=(wanted.strength or 0) * strength),
        prototypes.encoder,
        choose_decoder(model.get_model_object("latent_format"), vae, decoder),
        (start_percent, end_percent),
    ).attach(model)

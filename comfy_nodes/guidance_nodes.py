"""The guidance nodes, MODEL to MODEL."""

from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..repg.banks.choice import BankMaker
from ..repg.guidance import Guide, settle
from ..repg.guidance.masks import read_mask
from ..repg.guidance.rules import rule_named
from ..repg.settings.guidance import AIMS, LOSSES, Guidance
from ..repg.system.errors import RepgError
from . import node_text
from .latent_decoders import DECODERS, choose_decoder
from .node import RepGNode, findable
from .run_report import RunReport
from .sampler_hook import SamplerHook, check_guidable
from .wires import PROTOTYPES, WHAT_PROTOTYPES_ARE, Prototypes

_AUTO = "auto"


def model_input() -> Any:
    return io.Model.Input("model", tooltip="Any image model.")


def strength_input() -> Any:
    tooltip = "1 is the tuned strength, and 0 is off."
    return io.Float.Input("strength", default=1.0, min=0.0, max=5.0, step=0.05, tooltip=tooltip)


def colour_input() -> Any:
    tooltip = "How much of the real images' colour, layout and contrast to take. The aim refine takes none."
    return io.Float.Input("colour", default=1.0, min=0.0, max=1.0, step=0.05, optional=True, tooltip=tooltip)


def vae_input() -> Any:
    tooltip = "The model's VAE, which lets guidance see finer detail. It is never changed."
    return io.Vae.Input("vae", optional=True, tooltip=tooltip)


def guided_output() -> Any:
    return io.Model.Output(tooltip="The guided model, for any sampler.")


def _schema(node: type, title: str, description: str, more: list[Any]) -> io.Schema:
    inputs = [
        model_input(),
        PROTOTYPES.Input("prototypes", tooltip=f"What to guide toward. {WHAT_PROTOTYPES_ARE}"),
        io.String.Input(
            "class_name", default="nearest", tooltip="A class of the bank; nearest; or all, for each in turn."
        ),
        io.Combo.Input(
            "aim",
            options=[_AUTO, *AIMS],
            tooltip="resemble looks like your photos, refine mends the prompt's subject, steer supplies a class.",
        ),
        strength_input(),
        *more,
        vae_input(),
    ]
    # Not idempotent, since its MODEL reports to this very node.
    schema = io.Schema(
        node.__name__, title, "RepG", inputs, [guided_output()], description=description, not_idempotent=True
    )
    return findable(schema, ["representative guidance", "reference"])


class RepGGuidance(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return _schema(cls, "RepG Guidance", "Representative Guidance, toward a bank of prototypes of real images.", [])

    @classmethod
    def run(cls, **inputs: Any) -> io.NodeOutput:
        return io.NodeOutput(guided_model(**inputs))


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
                tooltip="auto is the best quick one that the VAE allows. taesd is in models/vae_approx. full is slow.",
            ),
            io.Mask.Input("mask", optional=True, tooltip="Guide only where it is white."),
            PROTOTYPES.Input("negative", optional=True, tooltip=f"What to move away from. {WHAT_PROTOTYPES_ARE}"),
            colour_input(),
        ]
        return _schema(
            cls, "RepG Guidance (Advanced)", "RepG Guidance, with timing, loss, decoder, mask and negatives.", more
        )


def guided_model(
    model: Any,
    prototypes: Prototypes,
    strength: float,
    aim: str,
    class_name: str = "",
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
        node_text.show("Not guided: the strength is 0.")
        return model
    if start_percent >= end_percent:
        raise RepgError("No sampling step lies between start_percent and end_percent. Make end_percent the larger.")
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
        negatives=negative and negative.to_suit(prototypes).bank,
    )
    wanted = settle(wanted, BankMaker(wanted), conditioned=getattr(model.model, "classes", True) != ())
    with prototypes.encoder.working() as encoder:  # so that a mistake or a download shows here, not on the sampler
        Guide(**replace(wanted, encoder=encoder).values())
    return SamplerHook(
        replace(wanted, strength=(wanted.strength or 0) * strength),
        prototypes.encoder,
        choose_decoder(model.get_model_object("latent_format"), vae, decoder),
        (start_percent, end_percent),
        RunReport(),
    ).attach(model)

"""The node that ranks a batch against a bank."""

from comfy_api.latest import io
from torch import Tensor

from ..repg.banks.inspection import describe_nearness, similarity
from . import host, node_text
from .node import RepGNode
from .wires import PROTOTYPES, WHAT_PROTOTYPES_ARE, Prototypes


class RepGScore(RepGNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            "RepGScore",
            "RepG Score",
            "RepG",
            description="Measure each image's similarity to a class, and put the most similar first.",
            inputs=[
                io.Image.Input("images", tooltip="The batch to rank."),
                PROTOTYPES.Input("prototypes", tooltip=f"What to compare with. {WHAT_PROTOTYPES_ARE}"),
                io.String.Input("class_name", default="nearest", tooltip="A class of the bank, or nearest."),
            ],
            outputs=[
                io.Image.Output(display_name="images", tooltip="The batch, most similar first."),
                io.Float.Output(display_name="scores", is_output_list=True, tooltip="From -1 to 1, in that order."),
                io.String.Output(
                    display_name="report", tooltip="Each image's first place in the batch, and its score."
                ),
            ],
        )

    @classmethod
    def run(cls, images: Tensor, prototypes: Prototypes, class_name: str) -> io.NodeOutput:
        with prototypes.encoder.working() as encoder:
            scores = similarity(
                host.pixels_of(images), prototypes.bank, encoder, prototypes.target(class_name), host.progress()
            )
        scores, order = scores.sort(descending=True, stable=True)
        report = "\n".join(
            f"image {index}: {score:.3f}" for index, score in zip(order.tolist(), scores.tolist(), strict=True)
        )
        node_text.show(f"{describe_nearness(scores, prototypes.bank)}\n{report}")
        return io.NodeOutput(images[order], scores.tolist(), report)

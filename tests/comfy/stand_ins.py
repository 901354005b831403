"""A workflow's own graph, with tiny models in place of those that it loads."""

from graph_parts import ENCODER

_LOADERS = {"UNETLoader": 0, "CLIPLoader": 1, "VAELoader": 2}  # which of a checkpoint's outputs each gives
_TAKE_AN_ENCODER = ("RepGReferenceGuidance", "RepGPrototypesFromImages")


def inputs_of(graph, *kinds):
    return [node["inputs"] for node in graph.values() if node["class_type"] in kinds]


def use_tiny_checkpoint(graph, family):
    slots = {key: _LOADERS[node["class_type"]] for key, node in graph.items() if node["class_type"] in _LOADERS}
    for key, node in graph.items():
        if key in slots or node["class_type"] == "CheckpointLoaderSimple":
            node.update(class_type="TinyCheckpoint", inputs={"family": family})
        for value in node["inputs"].values():
            if isinstance(value, list):
                value[1] = slots.get(value[0], value[1])
    for latent in inputs_of(graph, "EmptyLatentImage", "EmptySD3LatentImage"):
        latent.update(width=96, height=64)


def use_tiny_encoder(graph):
    encoder = ENCODER[0].add_to(graph)
    for inputs in inputs_of(graph, *_TAKE_AN_ENCODER):
        inputs["encoder"] = [encoder, 0]


def use_small_dit(graph):
    inputs_of(graph, "RepGLoadModel")[0]["name"] = "denoisers/small-dit"
    inputs_of(graph, "RepGClassConditioning")[0]["class_name"] = "dog"  # it knows only CIFAR-10's classes

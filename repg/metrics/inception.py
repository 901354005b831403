"""The Inception network of 2015-12-05, tapped where the ADM evaluator taps it."""

import io

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

from ..sources import ImageSet
from ..system.errors import RepgError, explained
from ..system.files import StrPath, content_hash
from ..system.hardware import Hardware, upload
from ..system.weights import download, read_checkpoint


class Inception:
    """A features.Extractor. It always runs in float32, since its scores get published."""

    def __init__(self, weights: StrPath | None, device: torch.device) -> None:
        try:
            path = weights or download(URL_INCEPTION_V3)
        except RepgError as error:
            raise RepgError(
                f"Could not download Inception's weights from {URL_INCEPTION_V3}. Give a copy with "
                "--inception-weights, or score with another --network."
            ) from error
        # torch-fidelity would unpickle anything in the user's file, so it is handed a clean copy.
        state, clean = read_checkpoint(path), io.BytesIO()
        torch.save(state, clean)
        clean.seek(0)
        with explained(f"{path} does not hold Inception's weights", "Give weights-inception-2015-12-05-6726825d.pth."):
            network = FeatureExtractorInceptionV3("inception", ["2048", "logits_unbiased"], clean)
        for unit in [module for module in network.modules() if hasattr(module, "bn")]:
            unit.conv, unit.bn = fuse_conv_bn_eval(unit.conv, unit.bn), nn.Identity()
        network.Mixed_6d.branch1x1.register_forward_hook(self._keep_spatial)
        self.hardware = Hardware(device, torch.float32)
        self.network = self.hardware.place(network)
        self.identity, self.has_classifier = f"inception-{content_hash([path])}", bool(state["fc.weight"].any())
        self.batch_size = 64 if device.type == "cuda" else 4
        self.widths = {"features": 2048, "spatial": 17 * 17 * 7, "logits": 1008}

    def load(self, images: ImageSet, index: int) -> np.ndarray:
        return np.asarray(images.read_without_profile(index))  # published scores ignore ImageNet's colour profiles

    def extract(self, pixels: list[np.ndarray]) -> dict[str, Tensor]:
        if len({image.shape for image in pixels}) > 1:
            parts = [self.extract([image]) for image in pixels]
            return {name: torch.cat([part[name] for part in parts]) for name in self.widths}
        images = upload(torch.from_numpy(np.stack(pixels)), self.hardware.device).permute(0, 3, 1, 2)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # CUDA convolutions default to 10 bits
            features, logits = self.network(images)
        return {"features": features, "spatial": self._spatial, "logits": logits}

    def _keep_spatial(self, module: nn.Module, inputs: object, maps: Tensor) -> None:
        self._spatial = rearrange(maps[:, :7], "n c h w -> n (h w c)")  # TensorFlow's order, as in ADM's statistics

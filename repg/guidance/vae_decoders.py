"""The guide's decoder for a diffusers VAE, by the name that --decoder takes."""

import torch

from ..models.diffusers_files import load_network
from ..models.vae import DecodeFunction, Vae
from ..system.errors import RepgError
from ..system.hardware import Hardware
from .decoders import PIXELS, Decoder, checkpoint_blocks
from .distilled_decoder import distilled_if_it_fits
from .fitted_decoder import fitted_decoder

# Each family of VAEs is known by its scaling factor.
_TAESD = {0.18215: "taesd", 0.13025: "taesdxl", 1.5305: "taesd3", 0.3611: "taef1"}


@torch.inference_mode(False)
def decoder_for(vae: Vae | DecodeFunction | None, name: str | Decoder | None, hardware: Hardware) -> Decoder:
    if isinstance(name, Decoder):
        return name
    if vae is None:
        return PIXELS
    if isinstance(vae, DecodeFunction):
        return Decoder(lambda latents: vae.decode(latents.float()), heavy=True, beside_model=True)
    hardware = hardware.wide_range
    if name in (None, "auto", "fitted"):
        fitted = fitted_decoder(lambda: vae.copy_to(hardware).encode, vae.factor, vae.identity, hardware.device)
        return fitted if name == "fitted" else distilled_if_it_fits(fitted, vae.channels)
    if name == "full":
        full = vae.copy_to(hardware)
        checkpoint_blocks(full.network.decoder)
        return Decoder(full.decode, heavy=True)
    if name == "taesd":
        if vae.network.config.get("scaling_factor") not in _TAESD:
            raise RepgError("No TAESD is known for this VAE. Give one's hub id or folder, or use --decoder auto.")
        name = f"madebyollin/{_TAESD[vae.network.config.scaling_factor]}"
    tiny = hardware.place(load_network("AutoencoderTiny", str(name), None))
    if tiny.config.latent_channels != vae.channels:
        raise RepgError(
            f"{name} takes {tiny.config.latent_channels} channels and the model has {vae.channels}. Give its own TAESD."
        )
    return Decoder(lambda latents: tiny.decode(hardware.feed(latents)).sample.float(), heavy=True)

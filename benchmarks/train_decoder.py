"""Train the distilled decoder on crops of photos and their latents. Both stages together take minutes on one core.

    python benchmarks/train_decoder.py imagenet-1-per-class.zip WORK_DIR prototypes/decoders/sd.safetensors

Every tenth photo is left out, for benchmarks/decoders.py.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

import repg
from repg.guidance.distilled_decoder import distilled_network
from repg.imaging.resizing import resize
from repg.models.vae import as_vae

VAE = "stabilityai/sd-vae-ft-mse"
SIDE, BATCH, STEPS = 96, 16, 3000


def crop(photo, chance):
    """From the whole photo down to a detail that is enlarged, and so is as soft as an unfinished image."""
    side = min(photo.size) * 0.2 ** chance.random()
    left, top = chance.random(2) * (np.array(photo.size) - side)
    return np.asarray(photo.resize((SIDE, SIDE), Image.BICUBIC, (left, top, left + side, top + side)))


@torch.no_grad()
def pairs(source):
    photos, chance, vae = repg.open_images(source), np.random.default_rng(0), as_vae(VAE)
    crops = np.stack([crop(photos.read(index), chance) for index in range(len(photos)) if index % 10])
    images = torch.from_numpy(crops).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.autocast("cpu"):
        latents = torch.cat([vae.encode(batch) for batch in images.split(4)])
    return latents.float(), resize(images, SIDE // 2, SIDE // 2)


def train(latents, images):
    torch.manual_seed(0)
    network = distilled_network().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, STEPS, pct_start=0.05, cycle_momentum=False)
    for step in range(STEPS):
        rows = torch.randint(len(latents), (BATCH,))
        # A little noise keeps the gradient from resting on detail that the denoiser would not keep.
        noisy = latents[rows] + 0.1 * torch.rand(BATCH, 1, 1, 1) * torch.randn_like(latents[rows])
        with torch.autocast("cpu"):
            loss = F.l1_loss(network(noisy.contiguous(memory_format=torch.channels_last)), images[rows])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if (step + 1) % 1000 == 0:
            print(f"step {step + 1}: loss {loss.item():.4f}", flush=True)
    return network


def main(source, work, output):
    if not (encoded := Path(work, "pairs.pt")).exists():
        encoded.parent.mkdir(parents=True, exist_ok=True)
        torch.save(pairs(source), encoded)
    weights = train(*torch.load(encoded)).state_dict()
    save_file({name: weight.half().contiguous() for name, weight in weights.items()}, output)


if __name__ == "__main__":
    main(*sys.argv[1:])

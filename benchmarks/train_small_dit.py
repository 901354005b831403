"""Train the small class-conditional DiT that the latent results and tests use.

    python benchmarks/train_small_dit.py cifar10-train-50k-jpeg.zip WORK_DIR tests/fixtures/small-dit

Both stages (encoding, training) resume from WORK_DIR.
"""

import argparse
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, DDPMScheduler, DiTTransformer2DModel
from PIL import Image
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

VAE = "stabilityai/sd-vae-ft-mse"
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
SIZE, PER_CLASS, BATCH, STEPS = 64, 1600, 256, 3000


def save(state, path):
    torch.save(state, path.with_suffix(".part"))
    path.with_suffix(".part").replace(path)


@torch.no_grad()
def encode_class(archive, name, vae):
    members = sorted(m for m in archive.namelist() if m.startswith(f"{name}/"))[:PER_CLASS]
    images = [Image.open(io.BytesIO(archive.read(m))).resize((SIZE, SIZE), Image.BICUBIC) for m in members]
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
    latents = [vae.encode(batch.bfloat16()).latent_dist.mean for batch in pixels.split(8)]
    return torch.cat(latents).float() * vae.config.scaling_factor


def load_latents(source, work):
    vae = AutoencoderKL.from_pretrained(VAE).to(torch.bfloat16, memory_format=torch.channels_last)
    for name in CLASSES:
        if not (work / f"{name}.pt").exists():
            save(encode_class(zipfile.ZipFile(source), name, vae), work / f"{name}.pt")
    latents = torch.cat([torch.load(work / f"{name}.pt") for name in CLASSES])
    return latents, torch.arange(len(CLASSES)).repeat_interleave(PER_CLASS)


def train(latents, labels, scheduler, checkpoint):
    torch.manual_seed(0)
    model = DiTTransformer2DModel(
        num_attention_heads=4, attention_head_dim=64, num_layers=5, sample_size=SIZE // 8, num_embeds_ada_norm=10
    )
    for name, parameter in model.named_parameters():
        if "norm1.linear" in name or "proj_out" in name:  # adaLN-Zero
            torch.nn.init.zeros_(parameter)
    for block in model.transformer_blocks:  # one label dropout for the whole network, below, not one per block
        block.norm1.emb.class_embedder.dropout_prob = 0
    matrices = [p for name, p in model.named_parameters() if p.ndim == 2 and (".attn1." in name or ".ff." in name)]
    others = [p for p in model.parameters() if all(p is not matrix for matrix in matrices)]
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.995))
    optimizers = [
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", weight_decay=0.05),
        torch.optim.AdamW(others, weight_decay=0, fused=True),
    ]
    parts = [model, average, *optimizers]
    first, states = torch.load(checkpoint) if checkpoint.exists() else (0, [])
    for part, state in zip(parts, states, strict=False):
        part.load_state_dict(state)

    for step in range(first, STEPS):
        torch.manual_seed(step)
        rows = torch.randint(len(latents), (BATCH,))
        clean, noise, t = latents[rows], torch.randn_like(latents[rows]), torch.randint(1000, (BATCH,))
        label = torch.where(torch.rand(BATCH) < 0.1, len(CLASSES), labels[rows])
        with torch.autocast("cpu", torch.bfloat16):
            predicted = model(scheduler.add_noise(clean, noise, t), t, label).sample
        loss = F.mse_loss(predicted.float(), scheduler.get_velocity(clean, noise, t))
        loss.backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 100, 1.05 - step / STEPS, 1)
            optimizer.step()
            optimizer.zero_grad()
        average.update_parameters(model)
        if (step + 1) % 200 == 0:
            print(f"step {step + 1}: loss {loss.item():.4f}", flush=True)
            save((step + 1, [part.state_dict() for part in parts]), checkpoint)
    return average.module


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "work", "output"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    scheduler = DDPMScheduler(prediction_type="v_prediction", clip_sample=False)
    model = train(*load_latents(args.source, args.work), scheduler, args.work / "training.pt")
    model.half().save_pretrained(args.output / "transformer")
    scheduler.save_pretrained(args.output / "scheduler")
    index = {"_class_name": "DiTPipeline", "vae": VAE, "id2label": dict(enumerate(CLASSES))}
    (args.output / "model_index.json").write_text(json.dumps(index, indent=2) + "\n")


if __name__ == "__main__":
    main()

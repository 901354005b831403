"""Checks and times repg on a CUDA GPU, with full-size random weights and no download.

    python benchmarks/gpu.py [--small]

It prints a Markdown table, and exits with 1 if a row failed. --small takes the same steps on a CPU with tiny networks,
and compiles nothing. That proves this script, and its times mean nothing.
"""

import argparse
import copy
import gc
import os
import sys
import tempfile
import time
import traceback
from contextlib import nullcontext
from functools import partial
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in (".", "tests")]

import diffusers
import full_size
import timm
import tiny_pipelines
import torch
from helpers import TINY_ENCODER, make_classes, noise, tiny_vae
from timing import Cost, measure

import repg
from repg.models import Vae
from repg.models.networks import DiscreteDenoiser
from repg.models.pipeline_placement import place_pipeline
from repg.models.schedules import linear_schedule, sigmas_of
from repg.runs.plan import make_plan
from repg.runs.sampling_job import make_generator
from repg.system.errors import first_line

CPU = repg.Hardware(torch.device("cpu"), torch.float32)
SIGMAS = sigmas_of(linear_schedule(1000))
# Of the error's norm over the reference's. float32 leaves room for CUDA's convolutions, which keep 10 bits.
DENOISER_TOLERANCE = {"float32": 0.01, "float16": 0.02, "bfloat16": 0.1}
SHIFT_TOLERANCE = {"float32": 0.1, "float16": 0.1, "bfloat16": 0.5}
SECONDS = 420  # no case starts later, so that the whole takes under 8 minutes


class Bench:
    def __init__(self, small, scratch):
        self.small, self.device = small, "cpu" if small else "cuda"
        self.precisions = ["float16", "float32"] if small else ["bfloat16", "float16", "float32"]
        name, size = (TINY_ENCODER, 32) if small else ("timm:vit_small_patch14_dinov2", 224)
        network = timm.create_model(name.removeprefix("timm:"), img_size=size, num_classes=0)
        for key, weight in network.named_parameters():
            if key.endswith("gamma"):  # DINOv2's blocks start switched off
                weight.data.fill_(0.5)
        torch.save(network.state_dict(), weights := scratch / "encoder.pt")
        images = make_classes(scratch / "images", size=size)
        bank = repg.build_bank(images, repg.load_encoder(name, size, weights, CPU), k=3)
        self.guidance = {"prototypes": bank, "encoder_weights": weights}
        self.dit, self.vae = (tiny_dit(), tiny_vae()) if small else (full_size.dit_xl(), full_size.vae())
        self.shape = (4, *[self.dit.config.sample_size] * 2)
        self.resident_images = None

    def hardware(self, precision=None, large=False):
        return repg.Hardware.choose(self.device, precision, large)

    def dit_on(self, hardware):
        denoiser = DiscreteDenoiser(copy.deepcopy(self.dit), hardware, SIGMAS)
        vae = Vae(self.vae).copy_to(hardware.wide_range)
        return repg.Model(denoiser, self.shape, ("blue", "green", "red"), vae, null_label=1000, sigmas=SIGMAS)

    def sdxl_on(self, hardware, offload):
        torch.manual_seed(0)
        with torch.device(self.device):  # a CPU would take a minute to fill it
            pipeline = tiny_pipelines.make("sdxl") if self.small else full_size.sdxl()
        pipeline.scheduler = type(pipeline.scheduler).from_config(pipeline.scheduler.config)  # its tables, on the CPU
        with tiny_pipelines.offloading_on_a_cpu() if self.small else nullcontext():
            return place_pipeline(pipeline.to(dtype=hardware.dtype), hardware, offload)

    def denoiser_agrees(self, precision):
        @torch.no_grad()
        def predicted_noise(hardware):
            x = noise(1, *self.shape).to(hardware.device)
            return x - self.dit_on(hardware)(x, 1.0, torch.tensor([1], device=hardware.device))

        return agreement(predicted_noise(self.hardware(precision)), predicted_noise(CPU), DENOISER_TOLERANCE[precision])

    def shift_agrees(self, precision, **options):
        def shift(hardware):
            guide = repg.Guide(
                classes="red", vae=self.vae, hardware=hardware, window="0.5-2", **self.guidance | options
            )
            x0, x = (part.to(hardware.device) for part in noise(2, 1, 4, 16, 16).cumsum(0))
            return guide.begin([0], [10, 1, 0.5, 0.1, 0])(x, x0, 1.0) - x0

        return agreement(shift(self.hardware(precision)), shift(CPU), SHIFT_TOLERANCE[precision])

    def dit_speed(self, precision, compiled=False):
        model, seeds = self.dit_on(self.hardware(precision)), range(2 if self.small else 16)
        options = {"latent": model, "cfg": 1.5, "steps": 6 if self.small else 25, "compile": compiled}

        def cost(strength):
            settings = repg.Settings(
                device=self.device, precision=precision, strength=strength, **options | self.guidance
            )
            generator = make_generator(make_plan(settings), model)
            return warm_cost(lambda: generator.generate(seeds, lambda *_: None))

        return speed(cost(None), cost(0))

    def sdxl_speed(self, precision):
        draw = partial(drawn, pipeline := self.sdxl_on(self.hardware(precision), "none"), 6 if self.small else 25)
        unguided = warm_cost(draw, partial(drawn, pipeline, 2))
        with repg.guided(pipeline, classes="red", **self.guidance):
            return speed(warm_cost(draw, partial(drawn, pipeline, 6)), unguided)

    def sdxl_offloaded(self, offload):
        """The case with no offload comes first, and the others must draw what it drew."""
        pipeline, images = self.sdxl_on(self.hardware(large=True), offload), []
        with repg.guided(pipeline, classes="red", **self.guidance):
            cost = cost_of(lambda: images.append(drawn(pipeline, 6)))
        if offload == "none":
            self.resident_images = images[0]
        return f"{described(cost)}; {agreement(images[0], self.resident_images, 0.1)}"

    def cases(self):
        for precision in self.precisions:
            yield f"DiT-XL/2 against the CPU, {precision}", partial(self.denoiser_agrees, precision)
            for aim, decoder in (("steer", "fitted"), ("resemble", "full")):
                name = f"Shift against the CPU, {aim}, {decoder} decoder, {precision}"
                yield name, partial(self.shift_agrees, precision, aim=aim, decoder=decoder)
        for offload in ("none", "model", "sequential"):
            yield f"SDXL, guided, 6 steps, --offload {offload}", partial(self.sdxl_offloaded, offload)
        for precision in self.precisions:
            yield f"DiT-XL/2, CFG, {precision}", partial(self.dit_speed, precision)
            yield f"SDXL, CFG, {precision}", partial(self.sdxl_speed, precision)
        if not self.small:
            yield "DiT-XL/2, CFG, compiled", partial(self.dit_speed, self.hardware().precision, compiled=True)


def tiny_dit():
    return diffusers.DiTTransformer2DModel(2, 8, num_layers=1, sample_size=8, out_channels=8)


def drawn(pipeline, steps):
    return pipeline("a", num_inference_steps=steps, generator=torch.Generator().manual_seed(0), output_type="pt").images


def warm_cost(work, warm_up=None):
    if not (warm_up or work)().isfinite().all():
        raise ArithmeticError("the images are not finite")
    return cost_of(work)


def cost_of(work):
    """With the GPU's own peak of memory, where there is one: that is what offloading lowers."""
    cost = measure(work)
    return Cost(cost.seconds, torch.cuda.max_memory_allocated() / 1e9) if torch.cuda.is_available() else cost


def agreement(found, expected, tolerance):
    found, expected = found.float().cpu(), expected.float().cpu()
    error = ((found - expected).norm() / expected.norm()).item()
    if not error <= tolerance:
        raise ArithmeticError(f"error {error:.2g}, over {tolerance}")
    return f"error {error:.2g}, within {tolerance}"


def described(cost):
    return f"{cost.seconds:.3g} s, {cost.gigabytes:.1f} GB"


def speed(guided, unguided):
    return f"guided {described(guided)}; unguided {described(unguided)}; {guided.seconds / unguided.seconds:.2f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", action="store_true")
    small, start, failed = parser.parse_args().small, time.monotonic(), False
    if not (small or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA GPU here. To try the script on a CPU, add --small.")
    print(
        f"{'CPU' if small else torch.cuda.get_device_name()}, torch {torch.__version__}\n\n| Case | Result |\n|---|---|"
    )
    diffusers.utils.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REPG_CACHE"] = scratch
        torch.manual_seed(0)
        for name, case in Bench(small, Path(scratch)).cases():
            try:
                if time.monotonic() - start > SECONDS:
                    raise TimeoutError("no time was left to start it")
                result = case()
            except Exception as error:  # one failure must not hide the other rows
                traceback.print_exc()
                failed, result = True, f"FAILED: {first_line(error)}"
            print(f"| {name} | {result} |", flush=True)
            gc.collect()
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""On an exact Gaussian denoiser, how far guidance moves an image should not depend on the sampler."""

from types import SimpleNamespace

import diffusers
import pytest
import torch
from helpers import picture
from torch import nn

import repg
from repg.runs.plan import make_plan
from repg.runs.sampling_job import make_generator
from repg.sampling.scheduler_levels import SchedulerLevels

SIDE, VARIANCE = 16, 0.1
OWN_SAMPLERS = ("ddim", "ddpm", "dpmpp-2m", "dpmpp-2m-sde")
KARRAS = {"use_karras_sigmas": True}
SCHEDULERS = [
    ("DDPMScheduler", {"clip_sample": False}),
    ("DDIMScheduler", {"clip_sample": False}),
    ("DDIMScheduler", {"clip_sample": False, "prediction_type": "v_prediction"}),
    ("PNDMScheduler", {"skip_prk_steps": True}),
    ("EulerDiscreteScheduler", {}),
    ("EulerDiscreteScheduler", KARRAS),
    ("EulerAncestralDiscreteScheduler", {}),
    ("HeunDiscreteScheduler", {}),
    ("KDPM2DiscreteScheduler", {}),
    ("LMSDiscreteScheduler", {}),
    ("DEISMultistepScheduler", {}),
    ("UniPCMultistepScheduler", KARRAS),
    ("DPMSolverMultistepScheduler", KARRAS),
    ("DPMSolverMultistepScheduler", KARRAS | {"algorithm_type": "sde-dpmsolver++"}),
    ("FlowMatchEulerDiscreteScheduler", {}),
    ("FlowMatchEulerDiscreteScheduler", {"shift": 3}),
]


def gaussian(x, sigma, labels=None):
    return x * VARIANCE / (VARIANCE + sigma**2)


class TopAndBottom(nn.Module):
    """Its gradient is the same for every image and view, so that each step pushes the same way."""

    def forward(self, images):
        return torch.stack([lighter_top(images), torch.full_like(images[:, 0, 0, 0], 10)], 1)


def lighter_top(images):
    top, bottom = images.chunk(2, 2)
    return (top - bottom).mean((1, 2, 3))


GUIDANCE = {
    "prototypes": [picture(0)],
    "encoder": TopAndBottom(),
    "size": SIDE,
    "loss": lambda features, prototypes: -features[:, 0],
    "aim": "steer",
    "strength": 0.01,
    "colour": 0,
}


class GaussianPipeline(SimpleNamespace):
    _execution_device = "cpu"

    def __call__(self, steps):
        scheduler, levels, generator = self.scheduler, SchedulerLevels(self.scheduler), torch.manual_seed(0)
        scheduler.set_timesteps(steps)
        x = torch.randn(16, 3, SIDE, SIDE, generator=generator) * getattr(scheduler, "init_noise_sigma", 1)
        for timestep in scheduler.timesteps:
            fed, (signal, scale) = levels.model_input(x, timestep), levels.mixture(float(timestep))
            x0, epsilon = (fed * part / (signal**2 * VARIANCE + scale**2) for part in (signal * VARIANCE, scale))
            output = {
                "epsilon": epsilon,
                "v_prediction": signal * epsilon - scale * x0,
                "flow_prediction": epsilon - x0,
            }
            x = scheduler.step(output[levels.predicts], timestep, x, return_dict=False)[0]
        return x


def in_diffusers(name, config, steps):
    pipeline = GaussianPipeline(scheduler=getattr(diffusers, name)(**config))
    plain = pipeline(steps)
    with repg.guided(pipeline, **GUIDANCE):
        return lighter_top(pipeline(steps) - plain).mean().item()


def in_own_sampler(sampler, spacing, steps):
    model = repg.Model(gaussian, (3, SIDE, SIDE))
    settings = {"pixel": model, "sampler": sampler, "spacing": spacing, "steps": steps, "precision": "float32"}
    guided, plain = (
        make_generator(make_plan(repg.Settings(**settings | wanted)), model).generate(range(16), lambda *_: None)
        for wanted in (GUIDANCE, {"strength": 0})
    )
    return lighter_top(guided - plain).mean().item()


def displacements(steps):
    found = {f"{name} {config}": in_diffusers(name, config, steps) for name, config in SCHEDULERS}
    return found | {name: in_own_sampler(name, "karras", steps) for name in OWN_SAMPLERS}


def test_every_sampler_moves_an_image_about_as_far():
    found = displacements(30)
    assert 0 < max(found.values()) <= 1.5 * min(found.values()), found


@pytest.mark.parametrize("algorithm", ["dpmsolver++", "sde-dpmsolver++"])
def test_a_third_order_scheduler_is_guided_at_second_order(algorithm):
    def drawn(order, **changes):
        scheduler = diffusers.DPMSolverMultistepScheduler(solver_order=order, algorithm_type=algorithm, **KARRAS)
        with repg.guided(pipeline := GaussianPipeline(scheduler=scheduler), **GUIDANCE | changes):
            return pipeline(20)

    assert torch.equal(drawn(3, window="0.01-200"), drawn(2, window="0.01-200"))
    assert not torch.equal(drawn(3, window="0.01-1"), drawn(2, window="0.01-1"))  # its earlier steps are its own


def test_more_steps_move_it_no_further():
    found = [in_own_sampler("dpmpp-2m", "karras", steps) for steps in (20, 40, 100)]
    assert 0 < max(found) <= 1.5 * min(found), found


@pytest.mark.parametrize("steps", [6, 8, 12])
def test_a_multistep_sampler_with_few_steps_does_not_take_the_shift_back(steps):
    found = {name: in_own_sampler(name, "karras", steps) for name in OWN_SAMPLERS}
    found["diffusers"] = in_diffusers("DPMSolverMultistepScheduler", KARRAS, steps)
    assert min(found.values()) > 0.3 * found["ddim"] > 0, found

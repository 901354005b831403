"""Guidance means the same whichever way ComfyUI samples."""

import json

import numpy as np
import pytest
from comfy_client import Node, NodeFailed, guidance, sampler
from graph_parts import BANK, GAUSSIAN, SD, change, draw

pytestmark = [pytest.mark.comfy, pytest.mark.slow]

RAMP = Node("RepGLoadPrototypes", bank="ramp.safetensors")[0]
TOWARD_RAMP, BARELY = (guidance(GAUSSIAN[0], RAMP, aim="steer", strength=strength) for strength in (0.3, 1e-4))
FLUX = Node("TinyModel", family="flux", shape="3x16x6x8")
OVERSHOOTING = ("dpmpp_3m_sde", "dpmpp_2m_sde_heun")


def displacement(comfy, sample, start=GAUSSIAN[0]):
    """How far guidance moved the finished images, where `sample` gives a model's latent."""
    return np.sqrt(np.mean((comfy.latent(sample(TOWARD_RAMP)) - comfy.latent(sample(start))) ** 2))


def with_sampler(name, scheduler="karras", **options):
    options = {"steps": 20, "sampler_name": name, "scheduler": scheduler} | options
    return lambda model: sampler(model, GAUSSIAN[1], GAUSSIAN[2], **options)


def stage(model, tiny, latent, start, end, steps=10, sampler_name="euler"):
    return Node(
        "KSamplerAdvanced",
        model=model,
        positive=tiny[1],
        negative=tiny[1],
        latent_image=latent,
        add_noise="disable" if start else "enable",
        noise_seed=100 if start else 1,
        steps=steps,
        cfg=1.0,
        sampler_name=sampler_name,
        scheduler="normal",
        start_at_step=start,
        end_at_step=end,
        return_with_leftover_noise="enable",
    )[0]


def custom_sampling(model, guider, chosen, steps):
    return Node(
        "SamplerCustomAdvanced",
        guider=guider[0],
        noise=Node("RandomNoise", noise_seed=0)[0],
        sampler=chosen[0],
        sigmas=Node("BasicScheduler", model=model, scheduler="karras", steps=steps, denoise=1.0)[0],
        latent_image=GAUSSIAN[2],
    )[0]


@pytest.fixture
def names(comfy):
    """Of the stock samplers."""
    return json.loads(comfy.request("/object_info/KSampler"))["KSampler"]["input"]["required"]["sampler_name"][0]


def test_every_stock_sampler_is_moved_about_as_far(comfy, names):
    # Any guidance at all takes the overshoot out of some, and that is no move toward the target.
    starts = {name: BARELY if name.startswith(OVERSHOOTING) else GAUSSIAN[0] for name in names}
    moved = {name: displacement(comfy, with_sampler(name), starts[name]) for name in names}
    table = "\n".join(f"{name} {moved[name]:.4f}" for name in sorted(moved, key=moved.get))
    print(table)
    assert len(names) > 40 and min(moved.values()) > 0.01
    assert max(moved.values()) <= 1.5 * min(moved.values()), table


@pytest.mark.parametrize(("loaded", "scheduler"), [(GAUSSIAN, "karras"), (FLUX, "simple")])
def test_samplers_that_would_overshoot_follow_the_midpoint_once_guided(comfy, loaded, scheduler):
    """Otherwise steering gives grainy pictures."""

    def gaps(model):
        names = ("dpmpp_2m_sde", *OVERSHOOTING)
        midpoint, *others = (draw(comfy, model, loaded, steps=12, sampler_name=n, scheduler=scheduler) for n in names)
        return np.array([change(other, midpoint).mean() for other in others])

    guided = guidance(loaded[0], BANK, class_name="all", aim="steer", strength=0.01)
    assert (gaps(guided) < 0.1 * gaps(loaded[0])).all()


def test_a_stage_of_a_third_order_sampler_hands_on_its_moves(comfy):
    """It ends early, while most of what guidance did is still held outside the sampler."""

    def first_stage(name):
        return displacement(comfy, lambda model: stage(model, GAUSSIAN, GAUSSIAN[2], 0, 8, 20, name))

    assert first_stage("uni_pc") == pytest.approx(first_stage("euler"), rel=0.3)


def test_those_that_extrapolate_x0_are_recognised(comfy, names):
    guider = Node("BasicGuider", model=TOWARD_RAMP, conditioning=GAUSSIAN[1])

    def is_corrected(name, steps):
        samplers = (Node(kind, sampler_name=name) for kind in ("KSamplerSelect", "NamelessSampler"))
        return not np.array_equal(*(comfy.latent(custom_sampling(TOWARD_RAMP, guider, s, steps)) for s in samplers))

    noisy = ("dpmpp_2m_sde", "dpmpp_3m_sde", "res_multistep_ancestral", "er_sde", "sa_solver")
    multistep = [name for name in names if name.startswith(("dpmpp_2m", "uni_pc", "res_multistep", *noisy))]
    assert [name for name in names if is_corrected(name, 5)] == multistep
    # On short steps only those that add noise, or are of third order, need it.
    always = [name for name in multistep if name.startswith(("uni_pc", *noisy))]
    assert [name for name in multistep if is_corrected(name, 24)] == always


@pytest.mark.parametrize("cfg", [1.0, 2.0])
def test_cfg_pp_does_not_multiply_the_step(comfy, cfg):
    plain, plus = (displacement(comfy, with_sampler(name, cfg=cfg)) for name in ("euler", "euler_cfg_pp"))
    assert plus == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize("style", ["regular", "nested"])
def test_dual_cfg_does_not_multiply_the_step(comfy, style):
    def sample(model):
        conditions = dict.fromkeys(("cond1", "cond2", "negative"), GAUSSIAN[1])
        guider = Node("DualCFGGuider", model=model, cfg_conds=4.0, cfg_cond2_negative=5.0, style=style, **conditions)
        return custom_sampling(model, guider, Node("KSamplerSelect", sampler_name="euler"), 20)

    assert displacement(comfy, sample) == pytest.approx(displacement(comfy, with_sampler("euler")), rel=0.01)


@pytest.mark.parametrize(
    ("loaded", "aim", "cuts"),
    [(GAUSSIAN, "steer", [1]), (GAUSSIAN, "steer", [4, 5]), (GAUSSIAN, "refine", [3]), (FLUX, "steer", [1, 6])],
)
def test_stages_give_what_the_whole_run_gives(comfy, loaded, aim, cuts):
    """So each is guided only where the whole run is, and keeps its targets, though later ones have another seed."""
    model, latent = guidance(loaded[0], BANK, class_name="all", aim=aim), loaded[2]
    for start, end in zip([0, *cuts], [*cuts, 10], strict=True):
        latent = stage(model, loaded, latent, start, end)
    whole, unguided = (comfy.latent(stage(each, loaded, loaded[2], 0, 10)) for each in (model, loaded[0]))
    assert (change(comfy.latent(latent), whole) < 0.01 * change(whole, unguided)).all()


def test_a_second_pass_outside_the_percents_runs_unguided_and_says_so(comfy):
    first, model = sampler(SD[0], SD[1], SD[2]), guidance(SD[0], BANK, aim="steer", end_percent=0.6)
    second = comfy.latent(sampler(model, SD[1], first, denoise=0.3))
    assert "leaves this pass unguided" in comfy.log and "Guided 0 of 6 steps" in comfy.log
    assert np.array_equal(second, comfy.latent(sampler(SD[0], SD[1], first, denoise=0.3)))
    assert change(draw(comfy, model), draw(comfy, SD[0])).all()


def test_a_one_step_model_is_told_why_not(comfy):
    with pytest.raises(NodeFailed, match="1 step cannot be guided"):
        draw(comfy, guidance(SD[0], BANK), steps=1)


def test_all_takes_each_class_in_turn_with_batches_of_one(comfy):
    one = Node("GaussianModel", shape="1x3x32x32")
    model, strongest = guidance(one[0], BANK, class_name="all", aim="resemble"), []
    for seed, name in enumerate(["blue", "green", "red", "blue"]):
        strongest.append("rgb"[draw(comfy, model, one, seed=seed).mean((0, 2, 3)).argmax()])
        assert f"Resemble: {name}." in comfy.log
    assert strongest == list("bgrb")


def test_img2img_and_chains(comfy):
    start, guided = sampler(SD[0], SD[1], SD[2]), guidance(SD[0], BANK)
    assert change(*(comfy.latent(sampler(model, SD[1], start, denoise=0.5)) for model in (guided, SD[0]))).all()

    def rescaled(model):
        return Node("RescaleCFG", model=model, multiplier=0.7)[0]

    once, other_order = (draw(comfy, m, cfg=3.0) for m in (rescaled(guided), guidance(rescaled(SD[0]), BANK)))
    assert np.array_equal(once, other_order) and change(once, draw(comfy, rescaled(SD[0]), cfg=3.0)).all()
    assert change(draw(comfy, guidance(guided, BANK, class_name="red")), draw(comfy, guided)).all()

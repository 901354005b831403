"""Each metric against an independent implementation on the same features, and the known ways to get it wrong."""

import json

import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import make_classes, picture, pixels
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from quick_scoring import NETWORK, OTHER_NETWORK, cut_short, quick_networks  # noqa: F401
from scipy.spatial.distance import cdist
from torch_fidelity import metric_fid, metric_isc, metric_kid, metric_prc
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

import repg
from repg import Evaluation, RepgError
from repg.metrics import neighbours, precision_recall
from repg.metrics.class_metrics import Judge, colour_cast, relative_spread
from repg.metrics.class_scorer import choose_judge
from repg.metrics.density_coverage import DensityCoverage
from repg.metrics.frechet import Gaussian, frechet_distance
from repg.metrics.inception import Inception
from repg.metrics.inception_score import inception_score
from repg.metrics.kid import kernel_distance
from repg.metrics.scores import METRICS


def features(count, width=32, seed=0, shift=0.0):
    mixing = torch.randn(8, width, generator=torch.Generator().manual_seed(99)) / 3
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(count, 8, generator=generator) + shift) @ mixing + 0.1 * torch.randn(
        count, width, generator=generator
    )


def fid(a, b):
    return frechet_distance(Gaussian.fit(a), Gaussian.fit(b), a)


def prc(a, b):
    return precision_recall.precision_recall(a, b, precision_recall.neighbour_radii(b))


def density_coverage(a, b):
    tally = DensityCoverage(a, neighbours.nearest_distances(b, 5)[:, 5])
    for block in neighbours.squared_distances(a, b):
        tally.add(*block)
    return tally.estimates()["density"], tally.estimates()["coverage"]


@pytest.mark.parametrize(("count", "other"), [(5000, 300), (20, 300), (300, 20), (12, 20)])
def test_fid_at_any_sample_size(count, other):
    a, b = features(count), features(other, seed=1, shift=0.3)
    statistics = [metric_fid.fid_features_to_statistics(side.double()) for side in (a, b)]
    assert fid(a, b).value == pytest.approx(*metric_fid.fid_statistics_to_metric(*statistics, False).values(), rel=1e-4)


def test_fid_equals_the_matrix_square_root():
    a, b = features(200).double().numpy(), features(300, seed=1, shift=0.3).double().numpy()
    root = scipy.linalg.sqrtm(np.cov(a.T) @ np.cov(b.T)).real
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(np.cov(a.T) + np.cov(b.T) - 2 * root)
    assert fid(torch.tensor(a).float(), torch.tensor(b).float()).value == pytest.approx(expected, rel=1e-4)


def test_kid():
    a, b = features(400), features(400, seed=1, shift=0.3)
    expected = metric_kid.kid_features_to_metric(
        a.double(), b.double(), kid_subsets=1, kid_subset_size=400, verbose=False
    )
    assert kernel_distance(a, b).value == pytest.approx(expected["kernel_inception_distance_mean"], rel=1e-4)


def test_kid_in_blocks_ignores_class_order():
    a, b = (torch.cat([features(1500, seed=seed + s, shift=s) for s in (-1, 1)]) for seed in (10, 20))
    found = kernel_distance(a, b.flip(0))
    assert abs(found.value) < 3 * found.error < 0.05


def test_precision_and_recall(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK", 300)
    a, b = features(700), 1.2 * features(950, seed=1, shift=0.3)
    expected = metric_prc.prc_features_to_metric(a, b, verbose=False)
    assert [found.value for found in prc(a, b)] == pytest.approx([expected["precision"], expected["recall"]])


def test_density_and_coverage_equal_their_authors(monkeypatch):
    """The expected values are those of prdc 0.2: compute_prdc(real, fake, nearest_k=5)."""
    monkeypatch.setattr(neighbours, "_BLOCK", 300)
    chance = np.random.RandomState(0)
    real, fake = chance.randn(950, 8), 1.1 * chance.randn(700, 8) + 0.3
    found = density_coverage(torch.tensor(fake).float(), torch.tensor(real).float())
    assert [estimate.value for estimate in found] == pytest.approx([0.7794286, 0.8484211])


@given(st.integers(4, 40), st.integers(6, 40), st.integers(0, 999))
def test_density_and_coverage_equal_their_definition(count, other, seed):
    a, b = features(count, seed=seed), features(other, seed=seed + 1, shift=0.3)
    inside = cdist(a, b) < np.sort(cdist(b, b))[:, 5]
    expected = [inside.sum() / (5 * count), inside.any(0).mean()]
    assert [estimate.value for estimate in density_coverage(a, b)] == pytest.approx(expected)


def test_inception_score_and_class_sorted_samples():
    logits = torch.randn(10_000, 50, generator=torch.Generator().manual_seed(0)) * 4
    by_class = logits[logits.argmax(1).argsort()]

    def theirs(values, splits):
        return metric_isc.isc_features_to_metric(values, splits=splits, shuffle=False)["inception_score_mean"]

    assert inception_score(logits[:900]).value == pytest.approx(theirs(logits[:900], 1))
    assert inception_score(by_class).value == pytest.approx(inception_score(logits).value, rel=1e-6)
    assert inception_score(by_class).value == pytest.approx(theirs(logits, 2), rel=2e-3)
    assert theirs(by_class, 2) < 0.9 * theirs(logits, 2)


@pytest.mark.parametrize("count", [4, 20, 3000])
def test_a_set_against_itself(count):
    a = features(count)
    assert fid(a, a).value == 0 and kernel_distance(a, a).value == 0
    assert [found.value for found in prc(a, a)] == [1, 1]


@pytest.mark.parametrize(
    "metric",
    [
        pytest.param(fid, id="fid"),
        pytest.param(kernel_distance, id="kid"),
        pytest.param(lambda a, b: prc(a, b)[0], id="precision"),
        pytest.param(lambda a, b: prc(a, b)[1], id="recall"),
        pytest.param(lambda a, b: density_coverage(a, b)[0], id="density"),
        pytest.param(lambda a, b: density_coverage(a, b)[1], id="coverage"),
        pytest.param(lambda a, b: inception_score(3 * a), id="is"),
    ],
)
def test_stated_errors_match_the_spread_over_repeats(metric):
    reference, singles, pairs = features(300, seed=1000, shift=0.4), [], []
    for seed in range(60):
        a = features(200, seed=seed)
        singles.append(metric(a, reference))
        pairs.append(metric(a + 0.3 * features(200, seed=500 + seed), reference) - singles[-1])
    for estimates in (singles, pairs):
        stated = np.mean([np.sqrt(e.error**2 - e.reference_variance) for e in estimates])
        assert 0.7 < stated / np.std([e.value for e in estimates]) < 1.7


def test_class_metrics():
    labels = torch.arange(400) % 2
    centres, noise = torch.eye(32)[labels] * 9, features(400)
    assert Judge(centres + noise, labels).accuracy(centres[:10], torch.tensor([0, 1] * 4 + [1, 0])).value == 0.8
    assert relative_spread(centres + noise / 2, labels, centres + noise, labels).value == pytest.approx(0.5)
    assert colour_cast(noise[:, :3] + torch.tensor([3.0, -3, 3]), labels, noise[:, :3], labels).value == pytest.approx(
        3
    )


def test_colour_cast_claims_no_precision_from_one_image_a_class():
    colours, labels = features(20, width=3), torch.arange(20) % 10
    assert colour_cast(colours[:10], labels[:10], colours, labels).error is None
    assert colour_cast(colours + 1, labels, colours, labels).error > 0


def test_subject_kept_counts_only_the_clearer_half():
    labels = torch.arange(400) % 2
    judge = Judge(torch.eye(32)[labels] * 9 + features(400), labels)
    first, second = torch.eye(32)[:2]
    unsure = first + 0.8 * second
    before = torch.stack([first, unsure, second, unsure, first, unsure, second, unsure])
    after = torch.stack([first, second, second, second, first, second, first, second])
    kept = judge.agreement(after, before)
    assert (kept.value, kept.error) == (0.75, 0.25)


def test_inception_taps_match_torch_fidelity(random_inception, tiny):
    images = pixels(repg.open_images(tiny.images))[::9].astype(np.uint8)
    theirs, maps = FeatureExtractorInceptionV3("x", ["2048", "logits_unbiased"], random_inception), []
    theirs.Mixed_6d.branch1x1.register_forward_hook(lambda module, inputs, output: maps.append(output.numpy()))
    pooled, logits = theirs(torch.tensor(images).permute(0, 3, 1, 2))
    ours = {
        name: value.cpu()
        for name, value in Inception(random_inception, repg.Hardware.choose().device).extract(list(images)).items()
    }
    assert not np.allclose(pooled[0], pooled[1], rtol=1e-2)
    assert np.allclose(ours["features"], pooled, atol=1e-3) and np.allclose(ours["logits"], logits, atol=1e-3)
    assert np.allclose(ours["spatial"], maps[0].transpose(0, 2, 3, 1)[..., :7].reshape(2, 2023), atol=1e-3)


@pytest.fixture
def score(cli, random_inception):
    def run(samples, reference, *flags):
        return json.loads(
            cli(
                "eval", samples, "--reference", reference, "--inception-weights", random_inception, "--json", *flags
            ).out
        )

    return run


def test_a_run_and_its_npz_score_alike_and_features_are_cached(tiny, tmp_path, score, monkeypatch):
    run = repg.sample(tiny.settings(classes=["all"], seeds="0-5", npz=True), tmp_path / "run")
    first = score(run.folder, tiny.images)
    assert [key for key in METRICS if first[key] is None or not np.isfinite(first[f"{key}_error"])] == ["subject_kept"]
    assert "not comparable with FID-50k" in " ".join(first["notes"]) and first["judge"] == "timm:resnet50.a1_in1k"
    from_npz = score(run.folder / "samples.npz", tiny.images)
    assert [from_npz[key] for key in METRICS] == [first[key] for key in METRICS]

    monkeypatch.setattr(Inception, "extract", None)
    assert score(run.folder.rename(tmp_path / "moved"), tiny.images) == first
    itself = score(tiny.images, tiny.images, "--judge", "none")
    assert [itself[key] for key in ("fid", "sfid", "kid", "precision", "recall", "accuracy")] == [0, 0, 0, 1, 1, None]


@pytest.mark.slow
def test_stored_statistics_win(tiny, tmp_path, score, random_inception):
    images = pixels(repg.open_images(tiny.images)).astype(np.uint8)
    found = Inception(random_inception, torch.device("cpu")).extract(list(images))
    pooled, spatial = found["features"].double().numpy(), found["spatial"].double().numpy()
    statistics = {
        "mu": pooled.mean(0) + 0.5,
        "sigma": np.cov(pooled.T),
        "mu_s": spatial.mean(0) - 2,
        "sigma_s": np.cov(spatial.T),
    }
    np.savez(tmp_path / "batch.npz", images, **statistics, extra=np.zeros(1))
    scores = score(tiny.images, tmp_path / "batch.npz")
    assert [scores["fid"], scores["sfid"], scores["recall"]] == pytest.approx([2048 * 0.25, 2023 * 4, 1], rel=1e-3)


def test_a_reference_of_only_statistics_gives_fid(tiny, tmp_path, cli, random_inception):
    np.savez_compressed(path := tmp_path / "stats.npz", mu=np.zeros(2048, "f"), sigma=np.eye(2048, dtype="f"))
    command = ["eval", tiny.images / "red", "--reference", path, "--inception-weights", random_inception]
    scores = json.loads(cli(*command, "--json").out)
    images = list(pixels(repg.open_images(tiny.images / "red")).astype(np.uint8))
    pooled = Inception(random_inception, torch.device("cpu")).extract(images)["features"].double().numpy()
    deviations = scipy.linalg.svdvals(pooled - pooled.mean(0)) / (len(pooled) - 1) ** 0.5
    expected = np.sum(pooled.mean(0) ** 2) + np.sum(deviations**2) + 2048 - 2 * deviations.sum()
    assert scores["fid"] == pytest.approx(expected, rel=1e-4)
    assert [key for key in METRICS if scores[key] is not None] == ["fid", "is"] and scores["reference"] is None
    assert "cannot give sFID, KID, precision" in scores["notes"][0] and "Prefer KID" not in str(scores["notes"])

    assert "leave out --network" in cli(*command, "--network", "resnet50", fails=True).err
    assert "no images to resize" in cli(*command, "--resize-reference", fails=True).err
    np.savez(path, mu=np.zeros(64), sigma=np.eye(64))
    assert "not Inception's" in cli(*command, fails=True).err


def test_only_inception_gives_fid_and_each_network_has_its_own_scores(tiny, cli):
    def scored(*networks, flags=()):
        options = [part for network in networks for part in ("--network", network)]
        return cli("eval", tiny.images / "red", "--reference", tiny.images / "blue", *options, *flags).out

    out = scored(NETWORK)
    assert f"FD ({NETWORK})" in out and "FID" not in out and "KID" not in out
    both = json.loads(scored(NETWORK, OTHER_NETWORK, flags=["--json"]))
    second = json.loads(scored(OTHER_NETWORK, flags=["--json"]))
    assert both["networks"] == [NETWORK, OTHER_NETWORK]
    assert both[f"kid@{OTHER_NETWORK}"] == second["kid"] != both["kid"]


def test_a_reference_is_resized_on_request(tiny, tmp_path):
    wide = [picture(seed, 48).crop((0, 0, 48, 32)) for seed in range(8)]
    by_hand = [image.resize((16, 16), Image.BICUBIC, box=(8, 0, 40, 32)) for image in wide]
    asked = repg.evaluate(
        tiny.images, repg.ImageArray(np.stack(wide)), Evaluation(network=NETWORK, resize_reference=True)
    )
    expected = repg.evaluate(tiny.images, repg.ImageArray(np.stack(by_hand)), Evaluation(network=NETWORK))
    assert [asked[key] for key in expected.estimates] == [expected[key] for key in expected.estimates]
    assert "resized to 16x16" in asked.notes[0] and "resized" not in str(expected.notes)


def test_eval_says_when_a_run_is_unfinished_or_damaged(tiny, tmp_path, cli):
    run = repg.sample(tiny.settings(seeds="0-6", steps=2, strength=0), tmp_path / "run")
    command = "eval", run.folder, "--reference", tiny.images, "--network", NETWORK
    assert "unfinished" not in cli(*command).out
    (run.folder / "images/000006.png").unlink()
    cut_short(run.folder / "images/000001.png")
    out = cli(*command).out
    assert "unfinished, with 6 of its 7 images" in out and "unreadable: 1 of 6" in out and "5 samples" in out


def test_contrast_needs_no_labels(tiny):
    real = pixels(repg.open_images(tiny.images))
    faded = real[:9] // 2
    own, theirs = (side.std((1, 2)).mean(1) for side in (faded, real))
    sides = (repg.ImageArray(side.astype(np.uint8)) for side in (faded, real))
    found = repg.evaluate(*sides, Evaluation(network=NETWORK)).estimates["contrast"]
    assert found.value == pytest.approx(own.mean() / theirs.mean())
    relative_errors = [side.std(ddof=1) / side.mean() / len(side) ** 0.5 for side in (own, theirs)]
    assert found.error == pytest.approx(found.value * np.hypot(*relative_errors), rel=1e-4)


def test_mismatches_are_refused_before_any_network_loads(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(Inception, "__init__", None)

    def refused(samples, reference, *flags):
        return cli("eval", samples, "--reference", reference, *flags, fails=True).err

    assert "16x16 and the reference is 24x24" in refused(tiny.images, make_classes(tmp_path / "big", size=24))
    assert "Too few" in refused(make_classes(tmp_path / "few", 1), tiny.images)
    assert "no class labels" in refused(tiny.images / "red", tiny.images, "--judge", "resnet18")


def test_the_guiding_encoder_never_judges():
    assert choose_judge(None, ["timm:resnet50"]) == "timm:resnet18.a1_in1k"
    with pytest.raises(RepgError, match="cannot judge"):
        choose_judge("facebook/dinov2-small", ["dinov2-small"])


def test_failed_inception_download_names_the_remedy(tiny, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("repg.metrics.inception.URL_INCEPTION_V3", (tmp_path / "absent.pth").as_uri())
    assert "--inception-weights" in cli("eval", tiny.images, "--reference", tiny.images, fails=True).err

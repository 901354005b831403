"""How like their photos the CIFAR-10 model's images become, for subjects that the recipe was not tuned on.

    python benchmarks/resemble.py DATA OUTPUT

Six subjects are CIFAR-10 classes, with the other test images of the class as class-mates. Six are runs of related
ImageNet classes, shrunk to 32 px, with the hundred classes around them as class-mates. ResNet-50 judges.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

import repg
from repg.imaging.pictures import grid

IMAGENET_SUBJECTS = {"snakes": 56, "crabs": 118, "beetles": 300, "monkeys": 372, "fruit": 948, "mushrooms": 991}
CIFAR_SUBJECTS = {"airplanes": 0, "cars": 1, "birds": 2, "dogs": 5, "horses": 7, "ships": 8}
SEEDS, COUNTS = 4, (1, 3, 8)


def subjects(data):
    """Name: (eight photos, their class-mates)."""
    test, imagenet = np.load(data / "cifar10-test-1k.npz"), repg.open_images(data / "imagenet-1-per-class.zip")
    for name, label in CIFAR_SUBJECTS.items():
        images = test["arr_0"][test["arr_1"] == label]
        yield name, images[-8:], images[:-8]
    for name, first in IMAGENET_SUBJECTS.items():
        around = range(start := min(first - 50, 892), start + 108)
        small = {index: np.asarray(ImageOps.fit(imagenet.read(index), (32, 32), Image.BICUBIC)) for index in around}
        yield name, np.stack([small.pop(first + offset) for offset in range(8)]), np.stack(list(small.values()))


@torch.no_grad()
def scores(images, photos, mates, judge):
    """For each image, against the one of the photos that it is most like."""
    own, theirs, others = (
        F.normalize(judge(torch.from_numpy(part).permute(0, 3, 1, 2) / 127.5 - 1)) for part in (images, photos, mates)
    )
    likeness, nearest = (own @ theirs.T).max(1)
    images, photo = images.astype(float), photos[nearest.numpy()].astype(float)
    return np.stack(
        [
            100 * ((own @ others.T > likeness[:, None]).sum(1) < 5).numpy(),
            np.abs(images.mean((1, 2)) - photo.mean((1, 2))).mean(1),
            100 * images.std((1, 2)).mean(1) / photo.std((1, 2)).mean(1),
            np.sqrt(((images - photo) ** 2).mean((1, 2, 3))),
        ],
        1,
    )


def main(data, output):
    judge, results, rows = repg.load_encoder("timm:resnet50.a1_in1k", 128), {}, []
    for number, (name, photos, mates) in enumerate(subjects(data)):
        seeds, row = range(SEEDS * number, SEEDS * (number + 1)), []
        for count in (0, *COUNTS):
            wanted = {"prototypes": photos[:count]} if count else {"strength": 0}
            run = repg.sample(repg.Settings(seeds=seeds, **wanted), output / f"{name}-{count}")
            images = np.stack([run.read(index) for index in range(SEEDS)])
            results.setdefault(count, []).append(scores(images, photos[: count or 1], mates, judge))
            row += [photos[count - 1], *images, np.full_like(images[0], 255)] if count else []
        rows.append([np.asarray(Image.fromarray(tile).resize((64, 64), Image.BICUBIC)) for tile in row[:-1]])
    grid(rows).save(output / "resemble.png")
    print("| Photos | Near % | Colour off by | Contrast % | Least distance |\n|---|---|---|---|---|")
    for count, table in results.items():
        means = np.mean(table, 1)  # a subject's images are not independent, so errors are between subjects
        cells = [f"{column.mean():.0f} ± {column.std(ddof=1) / len(column) ** 0.5:.0f}" for column in means.T[:3]]
        print("", count or "unguided", *cells, f"{np.min(table, (0, 1))[3]:.0f} |", sep=" | ", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

"""Builds the shipped `imagenet` bank: each class's centre, estimated from one photo a class and a classifier's head.

    python benchmarks/class_centres.py imagenet-1-per-class.zip prototypes/imagenet.safetensors

A classifier's last layer has seen all of ImageNet, and its rows tell which classes look alike. As the kernel of a
Gaussian process over the photos' features, they let each class borrow from its relatives' photos. What a photo shares
with those stays, and what is its own fades.
"""

import sys
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from transformers import ViTForImageClassification

import repg
from repg.imaging.resizing import resize

CLASSIFIER = "google/vit-base-patch16-224"
# With these, the other photos best predict one that is left out.
SHARPNESS, PHOTO_NOISE = 1.5, 1.0


def classifier():
    return ViTForImageClassification.from_pretrained(CLASSIFIER).eval().requires_grad_(False)


def centres(features, rows):
    """The mean unit feature of each photo's class, and the mean and deviation of a photo's cosine to its class's.

    That cosine is taken with the photo left out, so it errs low: guidance eases off early rather than late.
    """
    unit, rows = F.normalize(features), F.normalize(rows - rows.mean(0))
    centred, kernel = unit - unit.mean(0), (rows @ rows.T).clamp_min(0) ** SHARPNESS
    inverse = torch.linalg.inv(kernel + PHOTO_NOISE * torch.eye(len(kernel)))
    left_out = centred - inverse @ centred / inverse.diag()[:, None]
    cosines = torch.cosine_similarity(centred, left_out)
    return unit.mean(0) + kernel @ inverse @ centred, torch.stack([cosines.mean(), cosines.std()])


def with_centres(bank, means, nearness):
    """A bank of one photo a class, with these means in place of its photos."""
    middle = bank.space.centre
    # A bank holds unit vectors, so each mean goes on outward from the middle until it is one.
    direction = F.normalize(means - middle)
    along = direction @ middle
    prototypes = middle + ((along**2 + 1 - middle @ middle).sqrt() - along)[:, None] * direction
    return replace(bank, prototypes=prototypes, pool=prototypes, pool_labels=bank.labels, nearness=nearness)


def imagenet_bank(photos):
    bank = repg.build_bank(photos)
    return with_centres(bank, *centres(bank.prototypes, classifier().classifier.weight))


def small_image_bank(photos, images):
    """The same for other classes, where it can be measured. `images` has one a class, in order of name.

    Each takes the head's rows in the proportions that the classifier gives it.
    """
    photos, network, size = repg.open_images(photos), classifier(), images.read(0).size
    shrunk = np.stack([photos.read(index).resize(size, Image.BICUBIC) for index in range(len(photos))])
    relatives, bank = repg.build_bank(repg.ImageArray(shrunk, photos.labels)), repg.build_bank(images)
    pixels = torch.from_numpy(np.stack([images.read(index) for index in range(len(images))])).permute(0, 3, 1, 2)
    head, chances = network.classifier.weight, network(resize(pixels / 127.5 - 1, 224, 224)).logits.softmax(1)
    means, nearness = centres(torch.cat([relatives.prototypes, bank.prototypes]), torch.cat([head, chances @ head]))
    return with_centres(bank, means[len(head) :], nearness)


if __name__ == "__main__":
    imagenet_bank(sys.argv[1]).save(sys.argv[2])

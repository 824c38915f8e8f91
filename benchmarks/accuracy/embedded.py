"""Images and texts as the embeddings of frozen models, with their classes and contexts."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import stablefit as sf

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from backbones import prepare, resnet
from sentences import embed

RESNET18 = "timm/resnet18.a1_in1k"
N_FACES, OLDER = 12_000, 40


class Embedded(NamedTuple):
    features: np.ndarray
    style: np.ndarray  # for text, the features again
    labels: np.ndarray
    contexts: np.ndarray


@torch.no_grad()
def features_and_style(batches):
    backbone, features = resnet(RESNET18, 0)[0], []
    backbone.register_forward_hook(lambda _, __, output: features.append(output))
    style = torch.cat([sf.torch.style_statistics(backbone, images) for images in batches])
    return torch.cat(features).numpy(), style.numpy()


def pacs(folder):
    """Seven kinds of object, in four domains."""
    images = sf.datasets.load_image_folder(
        folder, layout="pacs", transform=partial(prepare, size=128)
    )
    batches = (x for x, *_ in DataLoader(images, 32))
    return Embedded(*features_and_style(batches), images.labels, images.contexts)


def faces(folder):
    """Whether a person is 40 or older, with the gender as the context, as the files name them."""
    paths = sorted(folder.glob("*.jpg"))
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))[:N_FACES]]
    ages, genders = np.transpose([list(map(int, path.name.split("_")[:2])) for path in paths])
    images = (prepare(Image.open(path).convert("RGB"), 128) for path in paths)
    batches = (torch.from_numpy(np.stack([next(images) for _ in range(32)])) for _ in paths[::32])
    return Embedded(*features_and_style(batches), (ages >= OLDER).astype(int), genders)


def reviews(folder):
    """Whether a review is positive, with the product's category as the context."""
    texts, labels, contexts = [], [], []
    categories = sorted(path for path in folder.iterdir() if path.is_dir())
    for context, category in enumerate(categories):
        for label, name in enumerate(["negative.review", "positive.review"]):
            content = (category / name).read_text("latin-1")
            found = re.findall(r"<review_text>(.*?)</review_text>", content, re.DOTALL)
            texts += found
            labels += [label] * len(found)
            contexts += [context] * len(found)
    features = embed(texts)
    return Embedded(features, features, np.array(labels), np.array(contexts))

"""Fine-tune a pretrained ResNet on a folder of classes and contexts, plainly and with offsets.

    pip install ".[torch,images,plot]" transformers
    python examples/finetune_resnet.py toy --generate --size 64     # a small made-up folder
    python examples/finetune_resnet.py PACS --layout pacs --split flexible --trainable 1

The model is downloaded from the Hugging Face hub, unless --model names a local folder.
"""

import argparse
import colorsys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from backbones import prepare, resnet
from PIL import Image, ImageDraw
from torch import nn
from torch.utils.data import DataLoader

import stablefit as sf

SPLITS = {
    "proportional": sf.datasets.split_proportional,
    "compositional": sf.datasets.split_compositional,
    "combined": sf.datasets.split_combined,
    "flexible": sf.datasets.split_flexible,
}


def generate(root):
    """Three shapes, each on four noisy backgrounds, as root/class/context/image."""
    rng = np.random.default_rng(0)
    for shape, sides in [("triangle", 3), ("square", 4), ("disc", 30)]:
        for context, hue in [("sand", 0.12), ("grass", 0.3), ("water", 0.6), ("brick", 0.0)]:
            folder = root / shape / f"on {context}"
            folder.mkdir(parents=True)
            for number in range(60):
                colour = 255 * np.array(colorsys.hsv_to_rgb(hue, 0.7, 0.7))
                image = Image.fromarray(
                    rng.normal(colour, 20, (64, 64, 3)).clip(0, 255).astype("u1")
                )
                circle = (*rng.uniform(22, 42, 2), rng.uniform(12, 20))
                ImageDraw.Draw(image).regular_polygon(circle, sides, rng.uniform(0, 360), "white")
                image.save(folder / f"{number}.jpg")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--generate", action="store_true", help="first fill a new folder with shapes"
    )
    parser.add_argument("--layout", default="nico", choices=["nico", "pacs", "vlcs"])
    parser.add_argument("--split", default="proportional", choices=SPLITS)
    parser.add_argument("--weighting", nargs="+", default=["none", "offsets", "batch"])
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument(
        "--trainable", type=int, default=5, choices=range(6), help="stages, from the last"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--figure", default="saliency.png")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.generate:
        if options.folder.exists():
            parser.error(f"--generate needs a new folder, and {options.folder} exists")
        generate(options.folder)

    transform = partial(prepare, size=options.size, augment=False)
    images = sf.datasets.load_image_folder(
        options.folder, layout=options.layout, transform=transform
    )
    split = SPLITS[options.split](images.labels, images.contexts, random_state=options.seed)
    train = images.subset(split[0], transform=partial(transform, augment=True))
    test = images.subset(split[1])
    loader = partial(DataLoader, batch_size=options.batch_size, num_workers=options.workers)
    shown = torch.tensor(
        np.stack([test[i][0] for i in np.linspace(0, len(test) - 1, 6, dtype=int)])
    )
    print(f"{images}: {len(train)} to train on, {len(test)} to test on")

    maps = {}
    for weighting in options.weighting:
        torch.manual_seed(options.seed)
        backbone, width = resnet(options.model, options.trainable)
        trainer = sf.torch.StableNetTrainer(
            backbone,
            nn.Linear(width, len(images.class_names)),
            weighting=weighting,
            epochs=options.epochs,
            lr=3e-4,
            device=options.device,
            random_state=options.seed,
        ).fit(loader(train, shuffle=True, drop_last=True))
        errors = trainer.evaluate(loader(test))
        print(
            f"{weighting:8} accuracy over contexts: mean {1 - errors.mean:.1%}, "
            f"worst {1 - errors.worst:.1%}; pooled {1 - errors.pooled:.1%}; "
            f"worst class in a context {1 - errors.worst_group:.1%}"
        )
        name = "ERM" if weighting == "none" else weighting
        maps[name] = sf.torch.saliency(trainer.model, shown.to(options.device))
    sf.plot.saliency_maps(shown, maps).savefig(options.figure, dpi=120)


if __name__ == "__main__":
    main()

"""Train a small self-supervised model twice: with stablefit's loss, and with lightly's.

    pip install ".[torch,plot]" && pip install --no-deps lightly
    python examples/self_supervised.py --loss vicreg --plot curves.png

The images are scikit-learn's handwritten digits, so nothing is downloaded. Both runs start from the
same weights and see the same batches. They print the same curve, and how long each took.
"""

import argparse
import runpy
import time
from importlib.metadata import distribution

import torch
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import stablefit as sf

LOSSES = {
    "vicreg": (sf.torch.vicreg_loss, "vicreg_loss.py", "VICRegLoss"),
    "barlow": (sf.torch.barlow_twins_loss, "barlow_twins_loss.py", "BarlowTwinsLoss"),
}
TRAINING_IMAGES = 1400


def from_lightly(file, name):
    """As `from lightly.loss import ...`, which would also need torchvision."""
    return runpy.run_path(str(distribution("lightly").locate_file(f"lightly/loss/{file}")))[name]()


def augment(images):
    """Drops some pixels, and adds noise."""
    return images * (torch.rand_like(images) > 0.2) + 0.1 * torch.randn_like(images)


def train(loss_function, images, options):
    """The encoder, the loss at each step, and the seconds taken."""
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(64, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 128))
    model = nn.Sequential(encoder, nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, options.width))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    curve, start = [], time.perf_counter()
    for _ in range(options.steps):
        batch = images[torch.randperm(len(images))[: options.batch]]
        loss = loss_function(model(augment(batch)), model(augment(batch)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return encoder.eval(), curve, time.perf_counter() - start


def accuracy(encoder, images, digits):
    """Of nearest neighbours in the embedding, on the images that training did not see."""
    embeddings = encoder(images).detach().numpy()
    neighbours = KNeighborsClassifier().fit(embeddings[:TRAINING_IMAGES], digits[:TRAINING_IMAGES])
    return neighbours.score(embeddings[TRAINING_IMAGES:], digits[TRAINING_IMAGES:])


def plot(runs, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(5.5, 3), layout="constrained")
    for (name, (_, curve, seconds)), style in zip(runs.items(), ["-", "--"], strict=True):
        axes.plot(curve, style, label=f"{name}: {seconds:.1f} s")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--loss", choices=LOSSES, default="vicreg")
    parser.add_argument("--width", type=int, default=2048, help="of the embeddings")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--plot", metavar="FILE", help="draw both curves")
    options = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    images = torch.tensor(pixels / 16, dtype=torch.float32)
    ours, *peer = LOSSES[options.loss]
    losses = {"stablefit": ours, "lightly": from_lightly(*peer)}
    for loss in losses.values():  # so that neither is timed loading code
        loss(*torch.randn(2, 4, 4, requires_grad=True)).backward()
    runs = {name: train(loss, images[:TRAINING_IMAGES], options) for name, loss in losses.items()}

    def row(label, values):
        print(f"{label:<10}" + "".join(f"{value:>12}" for value in values))

    row("step", runs)
    for step in sorted({*range(0, options.steps, max(options.steps // 4, 1)), options.steps - 1}):
        row(step + 1, [f"{curve[step]:.4f}" for _, curve, _ in runs.values()])
    row("accuracy", [f"{accuracy(run[0], images, digits):.3f}" for run in runs.values()])
    row("seconds", [f"{seconds:.1f}" for _, _, seconds in runs.values()])
    if options.plot:
        plot(runs, options.plot)


if __name__ == "__main__":
    main()

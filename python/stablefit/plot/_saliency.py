"""The figure that compares models' saliency maps."""

from collections.abc import Mapping
from typing import Protocol, Self, runtime_checkable

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from stablefit._utils.types import Array
from stablefit._utils.validation import as_floats

_MAX_IMAGES = 32


@runtime_checkable
class _Tensor(Protocol):
    """A torch tensor. Importing torch to recognise one would be slow, and it is optional."""

    def detach(self) -> Self: ...
    def cpu(self) -> Self: ...
    def float(self) -> ArrayLike: ...


def saliency_maps(images: ArrayLike, maps: Mapping[str, ArrayLike]) -> Figure:
    """Images in a row, above a row of saliency maps for each model.

    Parameters
    ----------
    images : array or Tensor of shape (n, channels, height, width)
        Up to 32, with 1 or 3 channels, on any scale.
    maps : mapping
        From a model's name to its maps of shape (n, height, width), as `torch.saliency` gives.
        Each map is scaled to its own 99th percentile.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> images = np.random.default_rng(0).random((4, 3, 8, 8))
    >>> figure = sf.plot.saliency_maps(images, {"my model": images.max(axis=1)})
    >>> len(figure.axes)  # a row of images, and a row of maps
    8
    """
    pictures = _values(images, "images")
    if (
        pictures.ndim != 4
        or pictures.shape[1] not in (1, 3)
        or not 0 < len(pictures) <= _MAX_IMAGES
    ):
        raise ValueError(
            f"images must have shape (1 to {_MAX_IMAGES}, 1 or 3, height, width); "
            f"got {pictures.shape}."
        )
    rows = {name: _values(values, f"maps[{name!r}]") for name, values in maps.items()}
    for name, values in rows.items():
        if values.shape != pictures[:, 0].shape:
            raise ValueError(
                f"maps[{name!r}] must have shape {pictures[:, 0].shape}; got {values.shape}."
            )

    shape = 1 + len(rows), len(pictures)
    figure, axes = pyplot.subplots(
        *shape, figsize=(0.4 + 1.3 * shape[1], 1.3 * shape[0]), squeeze=False, layout="constrained"
    )
    for panel, picture in zip(axes[0], pictures, strict=True):
        scaled = (picture - picture.min()) / (np.ptp(picture) or 1)
        panel.imshow(scaled.transpose(1, 2, 0), cmap="gray")
    for panels, values in zip(axes[1:], rows.values(), strict=True):
        for panel, value in zip(panels, values, strict=True):
            panel.imshow(value, cmap="magma", vmin=0, vmax=np.quantile(value, 0.99) or 1)
    for panel, name in zip(axes[:, 0], ["input", *rows], strict=True):
        panel.set_ylabel(str(name), parse_math=False)
    pyplot.setp(axes, xticks=[], yticks=[])
    return figure


def _values(values: ArrayLike, name: str) -> Array:
    if isinstance(values, _Tensor):
        values = values.detach().cpu().float()
    array = as_floats(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return array

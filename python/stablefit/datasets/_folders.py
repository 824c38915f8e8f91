"""Image folders in which each image has a class and a context."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stablefit._utils.extras import require
from stablefit._utils.messages import warn
from stablefit._utils.types import Array
from stablefit._utils.validation import check_choice
from stablefit._utils.warning_classes import InputWarning

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_VLCS_SPLITS = {"crossval", "full", "test", "train"}
# The domains of PACS, VLCS, Office-31, Office-Home and DomainNet, in lower-case letters alone.
_DOMAINS = re.compile(
    "art(painting)?|cartoon|photo|sketch|caltech|labelme|pascal|voc|sun|amazon|dslr|webcam|clipart"
    "|product|real(world)?|infograph|painting|quickdraw"
)


@dataclass(frozen=True, eq=False, repr=False)
class ImageFolder:
    """A data set of (image, label, context) triples, which a torch DataLoader accepts.

    Attributes
    ----------
    paths, labels, contexts : ndarray of shape (n_images,)
        Labels and contexts are positions in `class_names` and `context_names`.
    class_names, context_names : list of str
    transform : callable
        Applied to each RGB ``PIL.Image`` as it is read.
    """

    paths: Array
    labels: Array
    contexts: Array
    class_names: list[str]
    context_names: list[str]
    transform: "Callable[[Image], object]"

    def subset(
        self, rows: ArrayLike, *, transform: "Callable[[Image], object] | None" = None
    ) -> "ImageFolder":
        """The images at `rows`, such as one side of a split, with another transform if given."""
        at = np.asarray(rows, dtype=None if np.size(rows) else np.intp)
        return replace(
            self,
            paths=self.paths[at],
            labels=self.labels[at],
            contexts=self.contexts[at],
            transform=transform or self.transform,
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[Any, int, int]:
        from PIL import Image

        path = self.paths[row]
        try:
            with Image.open(path) as file:
                deep = file.mode.startswith("I;16")  # convert() would clip these, not scale them
                pixels = Image.fromarray((np.asarray(file) >> 8).astype(np.uint8)) if deep else file
                image = pixels.convert("RGB")
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the image {path}: {error}") from None
        return self.transform(image), int(self.labels[row]), int(self.contexts[row])

    def __repr__(self) -> str:
        return (
            f"ImageFolder({len(self):,} images, {len(self.class_names)} classes, "
            f"{len(self.context_names)} contexts)"
        )


def load_image_folder(
    root: str | os.PathLike[str],
    *,
    layout: str = "nico",
    transform: "Callable[[Image], object] | None" = None,
) -> ImageFolder:
    """List the images of NICO, PACS or VLCS, or of any folder laid out like one of them.

    Parameters
    ----------
    root : path
        Folders above those of the layout, such as NICO's ``Animal`` or PACS's ``kfold``, are
        passed over, and so is a level that has one name everywhere, such as ``images``.
        Hidden files and files that are not images are skipped. A plain ``class/image`` folder has
        no contexts, so all its images get the one named "all".
    layout : {"nico", "pacs", "vlcs"}, default="nico"
        "nico" is ``class/context/image``, and "pacs" ``domain/class/image``. "vlcs" is the same as
        "pacs", or has ``train``, ``crossval``, ``test`` and ``full`` between domain and class.
        ``full`` repeats the first two, and is read only where ``train`` is absent.
    transform : callable, optional
        Applied to each RGB ``PIL.Image``. By default it is resized to 224 × 224 and returned as a
        float32 array of shape (3, 224, 224), from 0 to 1.

    Returns
    -------
    ImageFolder
        A domain counts as a context. Images are sorted by path, and read when they are asked for.

    Examples
    --------
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> for name in ["cow/grass", "cow/beach", "camel/beach"]:
    ...     Path("animals", name).mkdir(parents=True)
    ...     Image.new("RGB", (8, 8)).save(f"animals/{name}/1.png")
    >>> images = sf.datasets.load_image_folder("animals")
    >>> images.labels, images.contexts, images[0][0].shape
    (array([0, 1, 1]), array([0, 0, 1]), (3, 224, 224))
    """
    require("PIL", "images", "load_image_folder")
    check_choice(layout, "layout", ["nico", "pacs", "vlcs"])
    top = Path(root).expanduser()
    if not top.is_dir():
        raise ValueError(f"root is not a folder: {top}")
    found, depths = [], {}
    for path in _images(top):
        folders = path.relative_to(top).parts[:-1]
        if layout == "vlcs" and len(folders) > 2 and folders[-2] in _VLCS_SPLITS:
            if folders[-2] == "full" and (path.parents[2] / "train").is_dir():
                continue
            folders = (*folders[:-2], folders[-1])
        if not folders:
            raise ValueError(f"{path} lies in root itself, and not in the folder of a class.")
        depths[len(folders)] = path
        found.append((str(path), *folders))
    if not found:
        raise ValueError(f"There are no images under {top}.")
    if len(depths) > 1:
        first, second, *_ = depths.values()
        raise ValueError(f"{first} and {second} lie at different depths, so a class is unclear.")
    paths, *levels = np.array(found, dtype=object).T
    if len(levels) == 1:
        one_context = np.full(len(paths), "all", dtype=object)
        levels = [levels[0], one_context] if layout == "nico" else [one_context, levels[0]]
    varied = [level for level in levels if len({name.casefold() for name in level}) > 1]
    levels = varied if len(varied) > 1 else levels
    classes, contexts = levels[-2:] if layout == "nico" else levels[:-3:-1]
    _check_layout(layout, levels, classes)
    class_names, labels = np.unique(classes, return_inverse=True)
    context_names, codes = np.unique(contexts, return_inverse=True)
    return ImageFolder(
        paths, labels, codes, class_names.tolist(), context_names.tolist(), transform or _to_array
    )


def _check_layout(layout: str, levels: list[Array], classes: Array) -> None:
    """Warn if classes and contexts seem swapped, or if different folders would be merged."""
    names = sorted(set(classes))
    known = [name for name in names if _DOMAINS.fullmatch(re.sub("[^a-z]", "", name.lower()))]
    if len(known) > max(1, len(names) / 2):
        other = "pacs" if layout == "nico" else "nico"
        warn(
            f"With layout={layout!r} the classes are {known}, which look like domains. Pass "
            f"layout={other!r} if classes and contexts are swapped.",
            InputWarning,
        )
    homes: dict[tuple[str, ...], tuple[str, ...]] = {}
    for folders in sorted(set(zip(*levels, strict=True))):
        if (first := homes.setdefault(folders[-2:], folders)) != folders:
            warn(
                f"{'/'.join(first)} and {'/'.join(folders)} count as one class in one context, "
                "because only the last two folders name those.",
                InputWarning,
            )
            break


def _images(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The images under a folder. It follows links, except those that lead back to one `above`."""
    if folder.resolve() in above:
        return []
    images = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            images += _images(entry, above | {folder.resolve()})
        elif entry.suffix.lower() in _SUFFIXES:
            images.append(entry)
    return images


def _to_array(image: "Image") -> Array:
    return np.asarray(image.resize((224, 224)), dtype=np.float32).transpose(2, 0, 1) / 255

"""Spark's streaming jobs list the files that they have committed, in a folder `_spark_metadata`.

Any other file beside them is left from an attempt that failed, and its rows were written again.
"""

import json
import posixpath
import re
from urllib.parse import unquote

from stablefit._io.file import File, naming
from stablefit._io.table_formats import Surroundings
from stablefit._io.walk import Tree, children

_LOG = "_spark_metadata"


def uncommitted(root: File, tree: Tree, surroundings: Surroundings) -> list[str]:
    """Those of a folder's files that a log in it, or above it, does not list."""
    found: list[str] = []
    for log in [name for name in tree.skipped if f"/{name}".endswith(f"/{_LOG}/")]:
        folder = log.removesuffix(f"{_LOG}/")
        listed = _committed(root.below(log.rstrip("/")))
        own = [name.removeprefix(folder) for name in tree.files if name.startswith(folder)]
        found += [folder + name for name in own if not _is_listed(name, listed)]
        present = {posixpath.basename(name) for name in [*own, *tree.skipped]}
        if absent := sorted(listed.keys() - present):
            raise FileNotFoundError(
                f"{root.below(log).label} lists {absent[0]}, which does not exist."
            )
    if above := _log_above(root, surroundings):
        listed, between = above
        found += [name for name in tree.files if not _is_listed(f"{between}/{name}", listed)]
    return list(dict.fromkeys(found))


def is_uncommitted(file: File, surroundings: Surroundings) -> bool:
    above = _log_above(file, surroundings)
    return above is not None and not _is_listed(above[1], above[0])


def _log_above(file: File, surroundings: Surroundings) -> tuple[dict[str, list[str]], str] | None:
    """What the log above a part or a partition lists, and the path from its folder to `file`."""
    for folder, between in surroundings.above(file):
        *partitions, last = between.split("/")
        if not all("=" in name for name in partitions) or not re.search("=|^part-", last):
            break
        if surroundings.has_folder(folder, _LOG):
            return _committed(folder.below(_LOG)), between
    return None


def _is_listed(name: str, listed: dict[str, list[str]]) -> bool:
    """The log has whole URLs, and the table may have been moved since. So only their ends count."""
    return any(path.endswith(f"/{name}") for path in listed.get(posixpath.basename(name), []))


def _committed(log: File) -> dict[str, list[str]]:
    """The paths of the committed files, by their last names."""
    names = [child.name for child in children(log) if re.fullmatch(r"\d+(\.compact)?", child.name)]
    names.sort(key=lambda name: int(name.removesuffix(".compact")))
    # A compact file repeats all the batches before it.
    start = max((i for i, name in enumerate(names) if name.endswith(".compact")), default=0)
    actions: dict[str, str] = {}
    for batch in map(log.below, names[start:]):
        with naming(batch.location), batch.open() as opened:
            lines = opened.read().splitlines()[1:]  # under a line with the version
        try:
            entries = map(json.loads, filter(None, lines))
            actions |= {unquote(entry["path"]): entry.get("action", "add") for entry in entries}
        except (ValueError, LookupError, TypeError):
            raise ValueError(
                f"{batch.label} is damaged, or is not Spark's list of files."
            ) from None
    listed: dict[str, list[str]] = {}
    for path in (path for path, action in actions.items() if action == "add"):
        listed.setdefault(posixpath.basename(path), []).append(f"/{path}")
    return listed

"""Which files the inputs stand for. Each file under them is read, or is skipped for a reason."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stablefit._io import skipping, spark_log
from stablefit._io.file import KINDS, File, named_kind, naming
from stablefit._io.json_lines import first_keys
from stablefit._io.partitions import with_constants
from stablefit._io.skipping import Skipped
from stablefit._io.table_formats import Surroundings, check_holds_none
from stablefit._io.walk import Status, Tree, children, status_of, walk
from stablefit._utils import urls
from stablefit._utils.messages import skipped_lines

_ANOTHER_KIND = "of another kind than the files that were read. To read it, name it as an input"
_TABLE_KINDS = ("parquet", "orc")  # what table formats keep their rows in


@dataclass
class Listing:
    files: list[File] = field(default_factory=list)  # in the order of their rows
    skipped: list[Skipped] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # warnings about files that are read
    linked_folders: list[File] = field(default_factory=list)


def list_files(locations: Sequence[str]) -> Listing:
    """The files, Delta tables and folders' tables that the inputs are, each of them once."""
    listing, surroundings, names, seen = Listing(), Surroundings(), [], set()
    for root in map(File.at, locations):
        for name, file, status in _tables_of(root, listing, surroundings):
            if status.identity in seen:
                listing.skipped.append(Skipped(file.label, skipping.REPEATED))
            else:
                seen.add(status.identity)
                listing.files.append(file)
                names.append(name)
    listing.files = with_constants(listing.files, names)
    # A file that its folder skips may be an input of its own.
    read = {posixpath.normpath(file.label) for file in listing.files}
    listing.skipped = [
        each
        for each in listing.skipped
        if each.reason == skipping.REPEATED or posixpath.normpath(each.label) not in read
    ]
    return listing


def _tables_of(
    root: File, listing: Listing, surroundings: Surroundings
) -> list[tuple[str, File, Status]]:
    """One input's tables, each with its path below the input. The rest is noted in `listing`."""
    status = status_of(root)
    if status.kind == "other":
        raise ValueError(f"{root.label} is a pipe or a device. Save it to a file first.")
    if status.kind == "file":
        listing.doubts += _doubts_about(root, surroundings)
        return [("", root, status)]
    if any(child.name == "_delta_log" for child in children(root)):
        return [("", replace(root, is_delta=True), status)]

    tree = walk(root)
    check_holds_none(root, [*tree.files, *tree.skipped])
    _skip(tree, spark_log.uncommitted(root, tree, surroundings), skipping.UNCOMMITTED)
    _skip(tree, [name for name, own in tree.files.items() if own.size == 0], skipping.EMPTY)
    kind = _keep_one_kind(root, tree)
    skipped = {root.below(name).label: reason for name, reason in sorted(tree.skipped.items())}
    if kind is None:
        problem = f"{root.label} holds no Parquet, CSV, TSV, Arrow, JSON or .npy file"
        raise ValueError(". ".join([problem, *skipped_lines(skipped)]) + ".")
    listing.skipped += map(Skipped._make, skipped.items())
    links = [(root.below(name), own.kind == "directory") for name, own in tree.links.items()]
    listing.linked_folders += [link for link, is_folder in links if is_folder]
    for entrance, is_folder in [(root, True), *links] if kind in _TABLE_KINDS else []:
        listing.doubts += surroundings.check_in_no_table(entrance, is_folder)

    names = sorted(tree.files, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(30), name))
    return [(name, root.below(name), tree.files[name]) for name in names]


def _doubts_about(file: File, surroundings: Surroundings) -> list[str]:
    """A file that is named as an input is read, since it may have been chosen with care."""
    doubts, name = [], posixpath.basename(urls.file_name(file.location))
    if skipping.reason_in_name(name, is_folder=False) == skipping.UNFINISHED:
        doubts.append(f"{file.label} is {skipping.UNFINISHED}. It is read as it is.")
    if spark_log.is_uncommitted(file, surroundings):
        doubts.append(f"{file.label} is {skipping.UNCOMMITTED}. It is read as it is.")
    if named_kind(file.location) in _TABLE_KINDS:
        doubts += surroundings.check_in_no_table(file, is_folder=False)
    return doubts


def _skip(tree: Tree, names: list[str], reason: str) -> None:
    for name in names:
        del tree.files[name]
        tree.skipped[name] = reason


def _keep_one_kind(root: File, tree: Tree) -> str | None:
    """Skip all but the first of `KINDS` that the folder has. The others may be exports of it."""
    kinds = {name: named_kind(name) or _kind_by_content(root.below(name)) for name in tree.files}
    kind = next((kind for kind in KINDS if kind in kinds.values()), None)
    if kind == "jsonl" and "json" in kinds.values():  # those with the same keys are parts too
        keys = _keys(root.below(next(name for name in kinds if kinds[name] == kind)))
        for name in kinds:
            if kinds[name] == "json" and keys & _keys(root.below(name)):
                kinds[name] = kind
    others = [name for name in kinds if kind is None or kinds[name] != kind]
    _skip(tree, others, _ANOTHER_KIND if kind else "of no kind that its name or first bytes show")
    return kind


def _kind_by_content(file: File) -> str | None:
    with naming(file.location):
        return file.kind()


def _keys(file: File) -> set[str]:
    with naming(file.location):
        return first_keys(file)

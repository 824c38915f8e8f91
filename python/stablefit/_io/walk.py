"""Every file under a folder, on disk or at a URL. Links are followed, and errors are raised."""

import os
import posixpath
import re
import stat
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from stablefit._io import skipping
from stablefit._io.file import File
from stablefit._utils import urls

_VERSION_KEY = re.compile(r"(?i)mtime|last.?modified|modify|created|updated|generation")


class Status(NamedTuple):
    """What the file system says of a file, or of the one that a link leads to."""

    kind: Literal["file", "directory", "other"]
    size: int | None  # a web server need not say
    identity: Hashable  # the same for all names of one file
    version: Hashable  # it changes when the file is written
    etag: str | None = None  # a store's own digest of the content


class Child(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool = False
    status: Status | None = None  # if the listing gave it


@dataclass
class Tree:
    """What is under a folder, by paths below it. Those of skipped folders end in a slash."""

    files: dict[str, Status] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # each with its reason
    links: dict[str, Status] = field(default_factory=dict)  # those that were followed


def status_of(file: File) -> Status:
    with _explaining(file, "read"):
        if file.store is not None:
            return _remote_status(file, file.store.info(file.path))
        found = os.stat(file.location)
    identity = (found.st_dev, found.st_ino) if found.st_ino else os.path.realpath(file.location)
    version = found.st_mtime_ns, found.st_ctime_ns  # no program can set the second one back
    if stat.S_ISDIR(found.st_mode):
        return Status("directory", 0, identity, version)
    kind: Literal["file", "other"] = "file" if stat.S_ISREG(found.st_mode) else "other"
    return Status(kind, found.st_size, identity, version)


def _remote_status(file: File, info: Mapping[str, object]) -> Status:
    size, etag = info.get("size"), info.get("ETag") or info.get("etag")
    return Status(
        "file" if info["type"] == "file" else "directory" if _is_folder(info) else "other",
        size if isinstance(size, int) else None,
        (file.store, posixpath.normpath(file.path)),
        tuple(str(info[key]) for key in sorted(info) if _VERSION_KEY.fullmatch(key)),
        str(etag) if etag else None,
    )


def _is_folder(info: Mapping[str, object]) -> bool:
    return info["type"] == "directory"


def children(folder: File) -> list[Child]:
    """One level of a folder. fsspec's `find` and pathlib's `rglob` would pass over an error."""
    with _explaining(folder, "list"):
        if folder.store is None:
            with os.scandir(folder.location) as entries:
                return sorted(Child(e.name, os.path.isdir(e), e.is_symlink()) for e in entries)
        found = []
        for info in folder.store.ls(folder.path, detail=True):
            path = info["name"].rstrip("/")
            if path.strip("/") != folder.path.strip("/"):  # an object may stand for the folder
                name = posixpath.basename(path)
                status = (
                    None if info["type"] == "link" else _remote_status(folder.below(name), info)
                )
                found.append(Child(name, _is_folder(info), False, status))
        return sorted(found, key=lambda child: child.name)


def walk(root: File) -> Tree:
    """Links come last, so that a file with two names is found under its real one."""
    tree, seen = Tree(), {status_of(root).identity}
    waiting = deque((child.name, child) for child in children(root))
    links: deque[tuple[str, Child]] = deque()
    while waiting or links:
        is_late = not waiting
        name, child = (waiting or links).popleft()
        if child.is_link and not is_late:
            links.append((name, child))
            continue
        file, ending = root.below(name), "/" if child.is_folder else ""
        if reason := skipping.reason_in_name(child.name, child.is_folder):
            tree.skipped[name + ending] = reason
            continue
        status = child.status or status_of(file)
        if child.is_link and _leads_above(file, root):
            tree.skipped[name + ending] = skipping.LOOP
        elif status.kind == "other":
            tree.skipped[name] = skipping.SPECIAL
        elif status.kind == "directory" and status.identity in seen:
            tree.skipped[name + ending] = skipping.REPEATED
        else:
            if child.is_link:
                tree.links[name] = status
            if status.kind == "file":
                tree.files[name] = status
            else:
                seen.add(status.identity)
                waiting.extend((f"{name}/{inner.name}", inner) for inner in children(file))
    return tree


def _leads_above(link: File, root: File) -> bool:
    destination = Path(link.location).resolve()
    inner = Path(link.location).parent, Path(root.location)
    return any(folder.resolve().is_relative_to(destination) for folder in inner)


@contextmanager
def _explaining(file: File, verb: str) -> Iterator[None]:
    if file.store is not None:
        with urls.explaining(file.location, verb):
            yield
        return
    try:
        yield
    except PermissionError:
        raise PermissionError(f"Cannot {verb} {file.label}: access was denied.") from None
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(file.location):
            problem = f"is a link to {os.readlink(file.location)}, which does not exist."
        else:
            problem = f"does not exist.{urls.pattern_hint(file.location)}"
        raise FileNotFoundError(f"{file.label} {problem}") from None
    except OSError as error:
        raise OSError(f"Cannot {verb} {file.label}: {error.strerror}.") from None

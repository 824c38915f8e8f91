import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def check_target(path: str | os.PathLike[str]) -> Path:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it exists, and is not a regular file.")
    return target


def check_apart(outputs: list[str], inputs: list[Path], tables: list[str] | None = None) -> None:
    """No output may replace an input or another, nor one of `tables` join an input folder."""
    targets = [check_target(path) for path in outputs]
    for path, target in zip(outputs, targets, strict=True):
        if targets.count(target) > 1:
            raise ValueError(f"{path} is named for two outputs.")
        for source in inputs:
            if target.exists() and target.samefile(source):
                raise ValueError(f"{path} is also an input. Write to another file.")
            is_table = tables is None or path in tables
            if is_table and source.is_dir() and target.is_relative_to(source.resolve()):
                raise ValueError(f"{path} is inside the input folder {source}. Write elsewhere.")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete and on disk.

    Where the system allows it, the file has no name until then, so even a kill leaves nothing.
    """
    target = check_target(path)
    draft = target.with_name(f".stablefit-{secrets.token_hex(8)}.tmp")
    nameless = _open_nameless(target.parent)
    try:
        with nameless or draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless:  # a directory descriptor makes Python call linkat, which follows /proc
                os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        if error.errno and not str(error.strerror).startswith("Cannot") and not error.filename:
            raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> BinaryIO | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None

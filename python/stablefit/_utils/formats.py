"""What every saved file says about itself."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import NotRequired, TypedDict

RELEASE = version("stablefit")


class Header(TypedDict):
    """The kind of file, the version of its format, and the release that wrote it."""

    format: str
    version: int
    stablefit_version: NotRequired[str]  # files from before 0.3.0 lack it


def header(name: str, format_version: int) -> Header:
    return {"format": name, "version": format_version, "stablefit_version": RELEASE}


def too_new(label: str, saved: Mapping[str, object]) -> ValueError:
    """The error for a file whose header has a later format than this release knows."""
    release = saved.get("stablefit_version")
    origin = (
        f" It was written by stablefit {release!r}, and this is {RELEASE!r}." if release else ""
    )
    return ValueError(f"{label} has format version {saved['version']}; upgrade stablefit.{origin}")

"""What every saved file says about itself."""

from collections.abc import Mapping
from importlib.metadata import version

RELEASE = version("stablefit")


def header(name: str, format_version: int) -> dict[str, object]:
    """The kind of file, the version of its format, and the release that wrote it."""
    return {"format": name, "version": format_version, "stablefit_version": RELEASE}


def too_new(label: str, saved: Mapping[str, object]) -> ValueError:
    """The error for a file whose header has a later format than this release knows."""
    release = saved.get("stablefit_version")
    origin = (
        f" It was written by stablefit {release!r}, and this is {RELEASE!r}." if release else ""
    )
    return ValueError(f"{label} has format version {saved['version']}; upgrade stablefit.{origin}")

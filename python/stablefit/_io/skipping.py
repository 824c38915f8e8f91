"""Why a file under an input is not read, as far as its name says, and telling the user."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from stablefit._io.file import KINDS
from stablefit._utils.messages import skipped_lines, warn
from stablefit._utils.warning_classes import InputWarning

MARKER = "named like a marker or a note"  # the one reason that gives no warning
UNFINISHED = "named like a temporary or half-written file"
HIDDEN = "hidden, since a name that starts with _ or . is no part of a table"
EMPTY = "empty"
REPEATED = "reached twice, and read once"
LOOP = "a link to a folder that it is in"
SPECIAL = "not a regular file"
UNCOMMITTED = "not listed in _spark_metadata, so never committed"

_MARKER_FOLDER = re.compile(r"_spark_metadata|\.git|__MACOSX")
_MARKER_FILE = re.compile(
    r"(?i)_success|_(common_)?metadata|_(committed|started)_\w+|.*(\.crc|_\$folder\$)"
    r"|\._.*|\.ds_store|thumbs\.db|\.(git)?keep|\.git(ignore|attributes)"
    r"|(readme|licen[cs]e)(\.(txt|rst))?|.*\.(md|names|html?|sf)"
    r"|_?(meta|metadata|schema|manifest|dataset_info)\.json"
)
_TABLE_ENDING = "|".join(ending for ending, _ in KINDS.values())
_UNFINISHED = re.compile(
    r"(?i)\.(_copying_|tmp|in-?progress|partial|incomplete)(\.|$)|^~\$|~$"
    r"|\.(temp|part|filepart|(cr)?download|pending|uploading|bak|old|orig|swp)$"
)
# Tools that copy a file add an ending of their own to it until it is whole.
_ADDED_ENDING = re.compile(
    rf"(?i)({_TABLE_ENDING})\.(?!(gz|gzip|zstd?|snappy|lz4|br|bz2|xz|zip|\d{{1,5}})$)[^.]+$"
)


class Skipped(NamedTuple):
    label: str
    reason: str


def reason_in_name(name: str, is_folder: bool) -> str | None:
    """Why a file or folder of this name is skipped, or None if it is to be looked at."""
    if is_folder and "=" in name and not name.startswith("."):
        return None  # a partition, even as _year=2020
    if (_MARKER_FOLDER if is_folder else _MARKER_FILE).fullmatch(name):
        return MARKER
    is_table = re.search(f"(?i)({_TABLE_ENDING})$", name)
    if _UNFINISHED.search(name) or (_ADDED_ENDING.search(name) and not (is_folder or is_table)):
        return UNFINISHED
    return HIDDEN if name.startswith(("_", ".")) else None


def warn_of_skipped(skipped: Iterable[Skipped]) -> None:
    for line in skipped_lines({label: reason for label, reason in skipped if reason != MARKER}):
        warn(f"{line}.", InputWarning)

"""Run the examples of the manual, and write their output and plots into its pages.

    python docs/run_examples.py [PAGE.md ...]

A page's blocks run in order, in an empty folder. What a block prints goes in a `text` block after
it. A Python block that starts with `# name.py` is saved under that name. A shell block runs only if
a `text` block follows it. In a `text timed` block the figures differ from run to run, so the tests
do not compare them.
"""

import contextlib
import io
import math
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

from stablefit.exceptions import StablefitWarning

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(
    r"(?P<block>```(?P<language>python|sh)\n(?P<code>.*?)```\n)"
    r"(?:\n```text(?P<timed> timed)?\n(?P<shown>.*?)```\n)?",
    re.DOTALL,
)
NUMBER = re.compile(r"(?<![\w.])([-+]?\d+(?:,\d{3})*(?:\.\d+)?)")
WIDTH = 88


def pages():
    """Those that have something to run."""
    found = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("*/*.md"))]
    return [page for page in found if re.search("```(python|text)", page.read_text("utf-8"))]


def run_python(code, names):
    if file := re.match(r"# (\w+\.py)\n", code):
        Path(file[1]).write_text(code, "utf-8")
        return ""
    with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("always", StablefitWarning)
        warnings.showwarning = show_warning
        exec(code, names)
    plt.close("all")
    return printed.getvalue()


def show_warning(message, category, *_):
    if issubclass(category, StablefitWarning):
        print(f"{category.__name__}: {message}")


def run_shell(code):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-ec", code],
        env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    if result.returncode:
        raise RuntimeError(f"{code}exited with {result.returncode}:\n{result.stdout}")
    return result.stdout


def outputs(text):
    """Runs each example in the current folder, and yields it with what it printed."""
    names = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        if example["language"] == "python":
            yield example, run_python(example["code"], names)
        else:
            yield example, "" if example["shown"] is None else run_shell(example["code"])


def wrapped(printed):
    """Long sentences are wrapped as a terminal would. Tables, which have wide gaps, are not."""
    lines = (line.rstrip() for line in printed.strip("\n").splitlines())
    return "".join(
        (line if "  " in line else textwrap.fill(line, WIDTH, break_on_hyphens=False)) + "\n"
        for line in lines
    )


def agree(shown, printed):
    """Whether the words are the same, and the numbers too, as far as two processors' are."""
    ours, theirs = (NUMBER.split(" ".join(text.split())) for text in (shown, printed))
    if [words.strip() for words in ours[::2]] != [words.strip() for words in theirs[::2]]:
        return False
    for first, second in zip(ours[1::2], theirs[1::2], strict=True):
        last_digit = 10.0 ** -len(first.partition(".")[2])
        values = (float(number.replace(",", "")) for number in (first, second))
        if not math.isclose(*values, rel_tol=0.05, abs_tol=2.5 * last_digit):
            return False
    return True


def outdated(page):
    """For each example that does not print what the page shows: its code, and what it prints."""
    return [
        (example["code"], printed)
        for example, printed in outputs(page.read_text("utf-8"))
        if not (printed if example["timed"] else agree(example["shown"] or "", printed))
    ]


def update(page):
    text = page.read_text("utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        results = list(outputs(text))
        for plot in re.findall(r"!\[.*?\]\(([\w-]+\.png)\)", text):
            if Path(plot).exists():
                shutil.copy(plot, page.parent)
    for example, printed in reversed(results):
        output = f"\n```text{example['timed'] or ''}\n{wrapped(printed)}```\n" if printed else ""
        text = text[: example.end("block")] + output + text[example.end() :]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or pages():
        print(page.relative_to(DOCS.parent), flush=True)
        update(page)

"""Reports that print well in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape

TextTable = Sequence[Sequence[str]]  # the first row is the header


def aligned(rows: TextTable) -> str:
    """Align the first column left and the others right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for label, *cells in rows
    )


class Displayed(ABC):
    """A report of some lines and then some tables. Users' text, such as names, is escaped."""

    @abstractmethod
    def _lines(self) -> list[str]: ...

    @abstractmethod
    def _tables(self) -> Sequence[TextTable]: ...

    def __repr__(self) -> str:
        tables = ([[printable(cell) for cell in row] for row in table] for table in self._tables())
        return "\n\n".join(["\n".join(map(printable, self._lines())), *map(aligned, tables)])

    def _repr_html_(self) -> str:
        html = "".join(f"<p>{escape(line)}</p>" for line in self._lines())
        for table in self._tables():
            html += "<table>"
            for number, row in enumerate(table):
                tag = "td" if number else "th"
                html += "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            html += "</table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def as_html(shown: Displayed) -> str:
    return shown._repr_html_()


def printable(text: str) -> str:
    """Spell out control characters, so that a column's name cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def label_name(label: object) -> str:
    """A treatment's class. Those from a file's column of 0 and 1 are floats."""
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def group_name(label: object) -> str:
    """The same in a sentence, where a number must not read as a quantity."""
    return f"group {label!r}" if isinstance(label, str) else f"group {label_name(label)}"

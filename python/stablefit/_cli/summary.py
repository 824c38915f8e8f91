"""What a run did, for the terminal, as JSON and as an HTML page."""

import base64
import io
import json
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.util import find_spec
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from stablefit._disk import walk
from stablefit._display import Displayed, Table
from stablefit._runtime import __version__
from stablefit._validation import Array
from stablefit._weighers.report import Report

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>stablefit report</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; margin: 1em 0 }} img {{ max-width: 100% }}
td, th {{ padding: .15em 1.5em .15em 0; text-align: left; border-bottom: 1px solid #ddd }}
</style></head><body><h1>Reweighting report</h1>{}<h2>Input</h2>{}
<p>stablefit {}</p></body></html>
"""
_REPORTED = [
    *("n_rows", "ess", "min_weight", "max_weight", "converged", "n_iter", "names", "deviations"),
    *("correlation_before", "correlation_after", "min_eigenvalue_before", "min_eigenvalue_after"),
    *("not_separable", "constant"),
]


@dataclass(frozen=True, repr=False)
class Summary(Displayed):
    formats: dict[str, int]  # how many files were read in each way
    roles: dict[str, str]
    n_rows: int
    n_zero: int
    mean: float
    ess: float
    output: str
    sample: Array  # of the weights, evenly spaced

    @classmethod
    def of(cls, reader: Any, weights: Array, output: str) -> "Summary":
        own = {part.label: part.note for part in reader.source.parts}
        notes = {label: note for rank in reader.team.gather(own) for label, note in rank.items()}
        sums = sum(
            (np.array([len(w), (w == 0).sum(), w.sum(), (w * w).sum()]) for (w,) in walk(weights)),
            np.zeros(4),
        )
        count, zero, total, squares = reader.team.sum(sums).tolist()
        stride = 1 + int(count) // 200_000
        sample = np.concatenate([[], *(np.array(w[::stride]) for (w,) in walk(weights))])
        roles = {name: str(role) for name, role in reader.roles.items()}
        mean, ess = total / max(count, 1), total**2 / (count * squares or 1)
        return cls(
            Counter(notes.values()),
            roles,
            int(count),
            int(zero),
            mean,
            ess,
            output,
            np.concatenate(reader.team.gather(sample)),
        )

    def _lines(self) -> list[str]:
        lines = [f"Read {count:,} file(s): {note}" for note, count in self.formats.items()]
        zero = f", {self.n_zero:,} of them with a weight of 0" * (self.n_zero > 0)
        return [*lines, f"Wrote {self.n_rows:,} rows to {self.output}{zero}"]

    def _tables(self) -> Sequence[Table]:
        rows = [("Column", "used as")]
        for role, run in groupby(self.roles, self.roles.__getitem__):
            names = list(run)
            if len(names) > 4 and len(self.roles) > 60:
                names = [f"{names[0]} ... {names[-1]} ({len(names):,} columns)"]
            rows += [(name, role) for name in names]
        width = max(len(role) for _, role in rows)
        return [[(name, role.ljust(width)) for name, role in rows]]

    def as_json(self, report: Report, options: dict[str, Any]) -> str:
        keys = "first", "second", "before", "after"
        content = {
            "format": "stablefit.report",
            "version": 1,
            "method": report._title,
            "options": options,
            "columns": self.roles,
            "n_rows_written": self.n_rows,
            **{name: getattr(report, name) for name in _REPORTED},
            "worst_pairs": [dict(zip(keys, pair, strict=True)) for pair in report.worst_pairs(20)],
        }
        return json.dumps(content, default=lambda value: value.tolist(), allow_nan=False) + "\n"

    def as_html(self, report: Report) -> str:
        return _PAGE.format(
            report._repr_html_() + self._figures(report), self._repr_html_(), escape(__version__)
        )

    def _figures(self, report: Report) -> str:
        if find_spec("matplotlib") is None:
            return "<p>Install the <code>plot</code> extra for figures.</p>"
        import matplotlib

        matplotlib.use("agg")
        from stablefit import plot

        html = ""
        for text, figure in [
            ("Correlations before and after", plot.correlations(report)),
            ("The most correlated pairs", plot.love(report)),
            (
                "The distribution of the weights",
                plot.weights(SimpleNamespace(weights_=self.sample, ess_=report.ess)),
            ),
        ]:
            image = io.BytesIO()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")  # the tables have the names in full
                figure.savefig(image, format="png", dpi=110)
            matplotlib.pyplot.close(figure)
            data = base64.b64encode(image.getvalue()).decode()
            html += f'<h2>{text}</h2><img alt="{text}" src="data:image/png;base64,{data}">'
        return html

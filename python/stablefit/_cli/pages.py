"""What a run did, as JSON and as an HTML page."""

import base64
import io
import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from html import escape
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import stablefit as sf
from stablefit._utils.display import as_html

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>stablefit report</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; margin: 1em 0 }} img {{ max-width: 100% }}
td, th {{ padding: .15em 1.5em .15em 0; text-align: left; border-bottom: 1px solid #ddd }}
</style></head><body><h1>{title}</h1>{body}
<p>stablefit {version}</p></body></html>
"""
_REPORTED = [
    *("n_rows", "ess", "min_weight", "max_weight", "converged", "n_iter", "names", "deviations"),
    *("correlation_before", "correlation_after", "min_eigenvalue_before", "min_eigenvalue_after"),
    *("not_separable", "constant", "mean_before", "mean_after", "share_at_min", "share_at_max"),
]


def check_names(paths: Sequence[str]) -> None:
    for path in paths:
        if not path.lower().endswith((".json", ".html", ".htm")):
            raise ValueError(f"--report must end in .json or .html; got {path}.")


def is_json(path: str) -> bool:
    return path.lower().endswith(".json")


def weights_json(weigher: Any, summary: Any, missing: str, estimate: Any) -> str:
    keys, report = ("first", "second", "before", "after"), weigher.report()
    content = {
        "format": "stablefit.report",
        "version": 1,
        "method": type(weigher).__name__,
        "options": weigher.get_params(deep=False) | {"missing": missing},
        "columns": summary.roles,
        "output": summary.output,
        "n_rows_written": summary.n_rows,
        **{name: getattr(report, name) for name in _REPORTED},
        "worst_pairs": [dict(zip(keys, pair, strict=True)) for pair in report.worst_pairs(20)],
        "balance": report.balance and asdict(report.balance),
        "estimate": estimate and asdict(estimate),
    }
    return json.dumps(content, default=lambda value: value.tolist(), allow_nan=False) + "\n"


def drift_json(weigher: Any, summary: Any, drift: Any) -> str:
    content = {
        "format": "stablefit.drift",
        "version": 1,
        "method": type(weigher).__name__,
        "columns": summary.roles,
        "output": summary.output,
        "n_rows_written": summary.n_rows,
        **{name: value for name, value in vars(drift).items() if name != "weights"},
    }
    return json.dumps(content, allow_nan=False) + "\n"


def weights_html(report: Any, summary: Any, estimate: Any) -> str:
    weights = SimpleNamespace(weights_=summary.sample, ess_=report.ess)
    figures = {
        "Correlations before and after": lambda: sf.plot.correlations(report),
        "The most correlated pairs": lambda: sf.plot.love(report),
        "The distribution of the weights": lambda: sf.plot.weights(weights),
    }
    if report.balance:
        figures = {"Balance": lambda: sf.plot.love(report), **dict([figures.popitem()])}
    body = as_html(estimate) if estimate else ""
    body += f"{as_html(report)}{_figures(figures)}<h2>Input</h2>{as_html(summary)}"
    return _PAGE.format(title="Reweighting report", body=body, version=escape(sf.__version__))


def diagnosis_json(found: Any, target: str, unused: Mapping[str, str]) -> str:
    content = {"format": "stablefit.diagnosis", "version": 1, "target": target}
    summary = {"unstable": found.unstable, "advice": found.advice, "left_out": unused}
    return json.dumps(content | summary | asdict(found), allow_nan=False) + "\n"


def diagnosis_html(found: Any, target: str, unused: Mapping[str, str]) -> str:
    body = as_html(found) + _figures({"Each column's effect": lambda: sf.plot.diagnosis(found)})
    body += "".join(f"<p>{escape(f'{name!r} is {role}')}</p>" for name, role in unused.items())
    title = f"Diagnosis for {escape(target)}"
    return _PAGE.format(title=title, body=body, version=escape(sf.__version__))


def _figures(figures: Mapping[str, Callable[[], Any]]) -> str:
    if find_spec("matplotlib") is None:
        return "<p>Install the <code>plot</code> extra for figures.</p>"
    import matplotlib

    matplotlib.use("agg")
    html = ""
    for text, draw in figures.items():
        figure, image = draw(), io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the tables have the names in full
            figure.savefig(image, format="png", dpi=110)
        matplotlib.pyplot.close(figure)
        data = base64.b64encode(image.getvalue()).decode()
        html += f'<h2>{text}</h2><img alt="{text}" src="data:image/png;base64,{data}">'
    return html

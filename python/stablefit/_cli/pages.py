"""What a run did, as JSON and as an HTML page."""

import base64
import io
import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from html import escape
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

import stablefit as sf
from stablefit._utils import formats
from stablefit._utils.atomic import atomic_write
from stablefit._utils.display import Displayed, as_html
from stablefit._utils.messages import skipped_lines
from stablefit._utils.types import Array
from stablefit._utils.urls import file_name, shown

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from matplotlib.figure import Figure

    from stablefit._cli.reweight import Weigher

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{title}</title><style>{style}</style></head>
<body><h1>{title}</h1>{body}<footer>stablefit {version}</footer></body></html>
"""
# A table or a figure that is wider than the screen scrolls by itself, so the page never has to.
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 50em; margin: 1.5em auto; padding: 0 1em;
       overflow-wrap: break-word }
p { margin: .5em 0 } h1 { font-size: 1.6em } h2 { font-size: 1.2em; margin-top: 1.8em }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 1.2em 0;
        font-variant-numeric: tabular-nums }
td, th { padding: .2em 0 .2em 1.5em; text-align: right; border-bottom: 1px solid #ddd }
td:first-child, th:first-child { padding-left: 0; text-align: left }
th { vertical-align: bottom } figure { margin: 0; overflow-x: auto } img { max-width: 100% }
footer { margin-top: 2em; color: #666 }
@media (max-width: 30em) { table { font-size: 13px } td, th { padding-left: .7em } }
"""
_REPORTED = [
    *("n_rows", "ess", "min_weight", "max_weight", "converged", "n_iter", "names", "deviations"),
    *("correlation_before", "correlation_after", "min_eigenvalue_before", "min_eigenvalue_after"),
    *("not_separable", "constant", "mean_before", "mean_after", "share_at_min", "share_at_max"),
]
_DRIFT = [
    *("n_rows", "ess", "fitted_ess", "mean_weight", "shifts", "correlation", "fitted_correlation"),
    *("problems", "failures", "differences"),
]
_MOST_DRAWN = 200_000  # weights in a histogram
_PANEL_INCHES = 5.5  # the width of a figure with one panel, so that a phone can show all of it
_PIXELS_PER_INCH, _LEAST_PIXELS_PER_INCH = 110, 58  # on a wide screen, and to stay legible


class Written(Protocol):
    """What the JSON reports take from the summary that `Stream.writing` returns."""

    @property
    def roles(self) -> Mapping[str, str]: ...

    @property
    def skipped_files(self) -> Mapping[str, str]: ...

    @property
    def output(self) -> str: ...

    @property
    def n_rows(self) -> int: ...


def check_names(paths: Sequence[str]) -> None:
    for path in paths:
        if not file_name(path).lower().endswith((".json", ".html", ".htm")):
            raise ValueError(f"--report must end in .json or .html; got {shown(path)}.")


def is_json(path: str) -> bool:
    return file_name(path).lower().endswith(".json")


@contextmanager
def writing(path: str, text: str) -> Iterator[None]:
    """The report is written on entry, and appears only if the block succeeds."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))
        file.flush()
        yield


def weights_json(
    weigher: "Weigher", summary: Written, missing: str, estimates: Mapping[str, "DataclassInstance"]
) -> str:
    by_outcome = {name: asdict(estimate) for name, estimate in estimates.items()}
    keys, report = ("first", "second", "before", "after"), weigher.report()
    content = {
        **formats.header("stablefit.report", 1),
        "method": type(weigher).__name__,
        "options": weigher.get_params(deep=False) | {"missing": missing},
        "columns": summary.roles,
        "skipped_files": summary.skipped_files,
        "output": summary.output,
        "n_rows_written": summary.n_rows,
        **{name: getattr(report, name) for name in _REPORTED},
        "worst_pairs": [dict(zip(keys, pair, strict=True)) for pair in report.worst_pairs(20)],
        "balance": report.balance and asdict(report.balance),
        "estimate": next(reversed(by_outcome.values()), None),  # the last outcome's
        "estimates": by_outcome,
    }
    return json.dumps(content, default=lambda value: value.tolist(), allow_nan=False) + "\n"


def drift_json(
    weigher: object, stream: "sf.Stream", summary: Written | None, drift: "DataclassInstance"
) -> str:
    """`summary` is None if a gate withheld the output."""
    content = {
        **formats.header("stablefit.drift", 1),
        "method": type(weigher).__name__,
        "columns": stream.roles_,
        "skipped_files": stream.skipped_files(),
        "output": summary.output if summary else None,
        "n_rows_written": summary.n_rows if summary else 0,
        **{name: vars(drift)[name] for name in _DRIFT},
    }
    return json.dumps(content, allow_nan=False) + "\n"


def drift_html(weigher: "Weigher", summary: Displayed | None, drift: Any) -> str:
    figures: dict[str, Callable[[], Figure]] = {}
    fitted = weigher.report()
    is_drawable = fitted.balance or fitted.worst_pairs(1)
    if is_drawable and drift.shifts:  # or else no row has a weight
        figures["The new rows, before and after weighting"] = lambda: sf.plot.love(drift)
    if is_drawable:
        figures["The fitted rows, before and after weighting"] = lambda: sf.plot.love(weigher)
    if drift.correlation and not fitted.balance:
        figures["Correlations in the new rows"] = lambda: sf.plot.correlations(drift)
    if (sample := drift.weights[:: 1 + len(drift.weights) // _MOST_DRAWN]).any():
        weights = SimpleNamespace(weights_=sample, ess_=drift.ess)
        figures["The distribution of the new weights"] = lambda: sf.plot.weights(weights)
    body = as_html(drift) + _figures(figures)
    if summary:
        body += f"<h2>Input</h2>{as_html(summary)}"
    else:
        body = f"<p><strong>The gate failed, so no rows were written.</strong></p>{body}"
    return _page("Drift report", body)


def weights_html(
    weigher: "Weigher", summary: Displayed, sample: Array, estimate: Displayed | None
) -> str:
    """`sample` is a subset of the weights, for their histogram."""
    report = weigher.report()
    weights = SimpleNamespace(weights_=sample, ess_=report.ess)
    figures: dict[str, Callable[[], Figure]] = {}
    if report.balance:
        figures["Balance"] = lambda: sf.plot.love(report)
    elif report.worst_pairs(1):
        figures["Correlations before and after"] = lambda: sf.plot.correlations(report)
        figures["The most correlated pairs"] = lambda: sf.plot.love(report)
    figures["The distribution of the weights"] = lambda: sf.plot.weights(weights)
    body = as_html(estimate) if estimate else ""
    body += f"{as_html(report)}{_figures(figures)}<h2>Input</h2>{as_html(summary)}"
    return _page("Reweighting report", body)


def diagnosis_json(
    found: Any, target: str, unused: Mapping[str, str], skipped: Mapping[str, str]
) -> str:
    content = formats.header("stablefit.diagnosis", 1) | {"target": target}
    summary = {"unstable": found.unstable, "leaks": found.leaks, "advice": found.advice}
    summary |= {"left_out": unused, "skipped_files": skipped}
    return json.dumps(content | summary | asdict(found), allow_nan=False) + "\n"


def diagnosis_html(
    found: Any, target: str, unused: Mapping[str, str], skipped: Mapping[str, str]
) -> str:
    body = as_html(found) + _figures({"Each column's effect": lambda: sf.plot.diagnosis(found)})
    body += "".join(f"<p>{escape(f'{name!r} is {role}')}</p>" for name, role in unused.items())
    body += "".join(f"<p>{escape(line)}</p>" for line in skipped_lines(skipped))
    return _page(f"Diagnosis for {target}", body)


def _page(title: str, body: str) -> str:
    return _PAGE.format(
        title=escape(title), style=_STYLE, body=body, version=escape(sf.__version__)
    )


def _figures(figures: Mapping[str, Callable[[], "Figure"]]) -> str:
    if find_spec("matplotlib") is None:
        return "<p>Install the <code>plot</code> extra for figures.</p>"
    import matplotlib

    matplotlib.use("agg")
    html = ""
    for text, draw in figures.items():
        figure, image = draw(), io.BytesIO()
        if len(figure.axes) == 1:
            figure.set_figwidth(_PANEL_INCHES)
        # Matplotlib gives a plain UserWarning for each character of a column's name that its font
        # lacks. The page's tables show the names in full.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            figure.savefig(image, format="png", dpi=150)
        matplotlib.pyplot.close(figure)
        data = base64.b64encode(image.getvalue()).decode()
        inches = figure.get_figwidth()
        size = f"width: {inches * _PIXELS_PER_INCH:.0f}px"
        size += f"; min-width: {inches * _LEAST_PIXELS_PER_INCH:.0f}px"
        picture = f'<img alt="{text}" style="{size}" src="data:image/png;base64,{data}">'
        html += f"<h2>{text}</h2><figure>{picture}</figure>"
    return html

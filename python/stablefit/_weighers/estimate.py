"""Estimated effects and means, for a person or a program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from stablefit._utils.display import Displayed, TextTable, group_name

Interval = tuple[float, float]

ESTIMANDS = {"ate": "on all the rows", "att": "on the treated", "atc": "on the controls"}


class Figure(NamedTuple):
    """One estimated number."""

    value: float
    std_error: float
    interval: Interval


@dataclass(frozen=True, repr=False)
class Estimate(Displayed):
    """An effect with its uncertainty. Print it, or read its attributes.

    With more than two classes, `effect`, `std_error` and `interval` are dicts with an entry for
    each class but the reference.

    Attributes
    ----------
    effect, std_error : float or dict
    interval : (float, float) or dict
    confidence : float
    estimand : str
    treated : label, list of labels, or None for a continuous treatment
    reference : label or None
    """

    effect: float | dict[object, float]
    std_error: float | dict[object, float]
    interval: Interval | dict[object, Interval]
    confidence: float
    estimand: str
    treated: object
    reference: object

    @classmethod
    def of(
        cls, figures: Sequence[Figure], labels: Sequence[object], confidence: float, estimand: str
    ) -> "Estimate":
        """There is a figure for each of the `labels` after the first, which is the reference."""
        reference, *treated = labels
        if len(figures) == 1:
            return cls(*figures[0], confidence, estimand, treated[0], reference)
        effects, errors, intervals = (
            dict(zip(treated, values, strict=True)) for values in zip(*figures, strict=True)
        )
        return cls(effects, errors, intervals, confidence, estimand, treated, reference)

    def _lines(self) -> list[str]:
        return [
            f"Average effect {ESTIMANDS[self.estimand]}. It is causal only if the covariates hold "
            "every confounder."
        ]

    def _tables(self) -> list[TextTable]:
        effects, errors, intervals = map(
            self._by_class, (self.effect, self.std_error, self.interval)
        )
        rows = [
            (
                self._contrast(label),
                *_cells(Figure(effects[label], errors[label], intervals[label])),
            )
            for label in effects
        ]
        return [[_header("effect", self.confidence), *rows]]

    def _contrast(self, label: object) -> str:
        if label is None:
            return "For each unit"
        return f"{group_name(label)} versus {group_name(self.reference)}"

    def _by_class(self, values: object) -> dict:
        return values if isinstance(values, dict) else {self.treated: values}


@dataclass(frozen=True, repr=False)
class MeanEstimate(Displayed):
    """A population's mean with its uncertainty. Print it, or read its attributes.

    Attributes
    ----------
    mean, std_error : float
    interval : (float, float)
    confidence : float
    """

    mean: float
    std_error: float
    interval: Interval
    confidence: float

    def _lines(self) -> list[str]:
        return ["Mean in the target population. The target's own figures are taken as exact."]

    def _tables(self) -> list[TextTable]:
        cells = _cells(Figure(self.mean, self.std_error, self.interval))
        return [[_header("mean", self.confidence), ("", *cells)]]


_E = TypeVar("_E", bound=Displayed)


class Estimates(Displayed, dict[object, _E]):
    """A dict from each outcome's name to its estimate, which prints as one table."""

    def _lines(self) -> list[str]:
        return next(iter(self.values()))._lines() if self else []

    def _tables(self) -> list[TextTable]:
        header, rows = [], []
        for name, estimate in self.items():
            first, *own = estimate._tables()[0]
            header = [first]
            rows += [(f"{name}: {label}" if label else str(name), *cells) for label, *cells in own]
        return [[*header, *rows]] if rows else []


def _header(figure: str, confidence: float) -> tuple[str, ...]:
    return "", figure, "standard error", f"{100 * confidence:g}% interval"


def _cells(figure: Figure) -> tuple[str, ...]:
    low, high = figure.interval
    return _number(figure.value), _number(figure.std_error), f"{_number(low)} to {_number(high)}"


def _number(value: float) -> str:
    """Five digits, or all the whole ones of a sum of money or the like."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:,.5g}"

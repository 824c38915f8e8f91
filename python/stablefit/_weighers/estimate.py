"""A treatment's estimated effect, for a person or a program."""

from dataclasses import dataclass
from typing import Any

from scipy.special import ndtri

from stablefit._utils.display import Displayed, Table

ESTIMANDS = {"ate": "on all the rows", "att": "on the treated", "atc": "on the controls"}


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

    effect: Any
    std_error: Any
    interval: Any
    confidence: float
    estimand: str
    treated: Any
    reference: Any

    @classmethod
    def of(
        cls, effect: Any, errors: list[float], labels: list[Any], confidence: float, estimand: str
    ) -> "Estimate":
        reach = float(ndtri((1 + confidence) / 2))
        if not isinstance(effect, dict):
            interval = effect - reach * errors[0], effect + reach * errors[0]
            return cls(effect, errors[0], interval, confidence, estimand, labels[1], labels[0])
        error = dict(zip(effect, errors, strict=True))
        intervals = {k: (v - reach * error[k], v + reach * error[k]) for k, v in effect.items()}
        return cls(effect, error, intervals, confidence, estimand, labels[1:], labels[0])

    def _lines(self) -> list[str]:
        return [
            f"Average effect {ESTIMANDS[self.estimand]}. It is causal only if the covariates hold "
            "every confounder."
        ]

    def _tables(self) -> list[Table]:
        parts = self.effect, self.std_error, self.interval
        if isinstance(self.effect, dict):
            figures = {label: tuple(part[label] for part in parts) for label in self.effect}
        else:
            figures = {self.treated: parts}
        rows = [
            (
                "For each unit" if label is None else f"{label!r} less {self.reference!r}",
                *(f"{value:,.5g}" for value in (effect, error)),
                "{:,.5g} to {:,.5g}".format(*interval),
            )
            for label, (effect, error, interval) in figures.items()
        ]
        return [[("", "effect", "standard error", f"{100 * self.confidence:g}% interval"), *rows]]

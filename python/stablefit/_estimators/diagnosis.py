"""What `diagnose` found, for a person or a program."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from stablefit._solvers.evidence.table import Check
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.messages import some

_SHOWN_ENVIRONMENTS = 8
KINDS = {
    "effect": "follows the target, but weakly or in reverse in a hidden share of the rows",
    "stand-in": "only stands in for curves and interactions of the other columns",
    "environment": "makes predictions worse in the environments that are left out",
}


@dataclass(frozen=True)
class Finding:
    """What is known of one column. A figure that was not measured is None.

    Attributes
    ----------
    kind : {"effect", "stand-in", "environment"} or None
        Why the column is unstable: it is an effect of the target whose link weakens in some rows,
        it stands in for the others' nonlinear terms, or held-out environments do better without it.
    evidence : str
        In words. For a column that is kept, what cleared it.
    cost : float
        The relative rise in a linear model's training squared error without this column alone.
    effect : float
        The standard deviation of its contribution to that model's prediction, over the target's. It
        has the sign of the slope for a numeric column, unless there are several classes.
    weak_share, weak_strength : float or None
        For an effect of the target: the share of the rows where its link is weak, and its
        signal-to-noise ratio there over that in the others. Below 0 it is reversed.
    left_by_weights, left_by_curves : float or None
        The share of its coefficient that remains under weights that favour the centre of the data,
        and the share that remains once the other columns' nonlinear terms are in the model.
    held_out_change : float or None
        The relative change in the held-out environments' error without it.
    effects, std_errors : dict
        `effect` and its standard error, in each given environment where the column varies.
    leak : str or None
        How the column gives the target away, if it does.
    checks : tuple
        Its rows of the table of evidence, each with a ``test``, a ``name``, a ``statistic``, its
        ``limit``, and whether it ``passed``. A test stops at the first check that does not.
    """

    kind: str | None
    evidence: str
    cost: float
    effect: float
    weak_share: float | None = None
    weak_strength: float | None = None
    left_by_weights: float | None = None
    left_by_curves: float | None = None
    held_out_change: float | None = None
    effects: dict[Hashable, float] = field(default_factory=dict)
    std_errors: dict[Hashable, float] = field(default_factory=dict)
    leak: str | None = None
    checks: tuple[Check, ...] = ()


@dataclass(frozen=True)
class TradeOff:
    """Columns without which the worst held-out environment does better, though not all do.

    The changes are relative, in the RMSE of least squares.
    """

    columns: list[Hashable]
    worst_change: float
    mean_change: float


@dataclass(frozen=True, repr=False)
class Diagnosis(Displayed):
    """Which columns' effects are unlikely to hold elsewhere. Print it, or read its attributes.

    Attributes
    ----------
    unstable : list
        The columns to drop: their names, or their positions if X had no names.
    leaks : list
        The columns that give the target away. This is advice only, and no estimator drops them.
    advice : str
    columns : dict
        From each column's name or position to a `Finding`.
    cost : float
        The relative rise in training squared error without all of `unstable`.
    min_ess : float
        The ``min_ess`` of decorrelating weights that helped in held-out environments, or else 1.
    tested : bool
        False if the rows were too few for the columns, or the target was constant.
    n_rows : int
    environments : list
    trade_off : TradeOff or None
        Further ``columns`` whose loss would help the worst environment, with the ``worst_change``
        and the ``mean_change`` in the held-out error.
    """

    columns: dict[Hashable, Finding]
    cost: float
    min_ess: float
    tested: bool
    n_rows: int
    environments: list[Hashable]
    trade_off: TradeOff | None = None

    @property
    def unstable(self) -> list[Any]:
        return [name for name, finding in self.columns.items() if finding.kind]

    @property
    def leaks(self) -> list[Hashable]:
        return [name for name, finding in self.columns.items() if finding.leak]

    @property
    def advice(self) -> str:
        steps = []
        if leaks := self.leaks:
            steps.append(
                f"The target leaks through {_named(leaks)}. Leave out whatever will not be known "
                "when you predict, and diagnose again."
            )
        if not self.tested:
            steps.append(
                f"Nothing {'else ' if leaks else ''}could be tested: that needs five rows for each "
                "column or level, and a target that varies. Use the plain model, or get more rows."
            )
        if unstable := self.unstable:
            steps.append(
                f"Drop {_named(unstable)} if new rows may differ from these. That adds "
                f"{self.cost:.0%} to the squared error on rows like these, so keep them all if "
                "nothing will change."
            )
        if self.min_ess < 1:
            steps.append(
                f"Weight the rows with Decorrelator(min_ess={self.min_ess:g}), which lowered the "
                "error in the environments that were left out."
            )
        if trade := self.trade_off:
            steps.append(
                f"Without {_named(trade.columns)}, the error is {-trade.worst_change:.0%} lower in "
                f"the worst environment that was left out, and {abs(trade.mean_change):.0%} "
                f"{'higher' if trade.mean_change > 0 else 'lower'} on average. If the worst case "
                "matters most, try HRMRegressor or HRMClassifier with these environments."
            )
        return " ".join(steps) or "Nothing found: use the plain model."

    def _lines(self) -> list[str]:
        size = f"Diagnosis of {self.n_rows:,} rows and {len(self.columns):,} columns"
        if self.environments:
            size += f" in {len(self.environments)} environments"
        reasons = [
            f"Column {name!r} {KINDS[finding.kind]}: {finding.evidence}."
            for name, finding in self.columns.items()
            if finding.kind
        ]
        leaks = [f"Column {name!r} is a leak: {self.columns[name].leak}." for name in self.leaks]
        return [size, self.advice, *leaks, *reasons]

    def _tables(self) -> list[TextTable]:
        if not self.tested:
            return []
        if not self.environments:
            return [self._verdicts()]
        return [self._verdicts(), self._effects_by_environment()]

    def _verdicts(self) -> TextTable:
        notes = {name: _verdict(finding) for name, finding in self.columns.items()}
        width = max(map(len, notes.values()))
        rows = [("Column", "effect", "cost to drop", "verdict".ljust(width))]
        for name, finding in self.columns.items():
            effect, cost = f"{finding.effect:+z.3f}", f"{finding.cost:+.1%}"
            rows.append((str(name), effect, cost, notes[name].ljust(width)))
        return rows

    def _effects_by_environment(self) -> TextTable:
        shown = self.environments[:_SHOWN_ENVIRONMENTS]
        title = "Effect in" if shown == self.environments else f"Effect in the first {len(shown)}"
        rows = [(title, *map(str, shown), "held-out error without it")]
        for name, finding in self.columns.items():
            effects, errors, change = finding.effects, finding.std_errors, finding.held_out_change
            cells = [
                f"{effects[label]:+z.2f} ±{errors[label]:.2f}" if label in effects else "-"
                for label in shown
            ]
            rows.append((str(name), *cells, "-" if change is None else f"{change:+z.1%}"))
        return rows


def _named(columns: list[Hashable]) -> str:
    return f"{'column' if len(columns) == 1 else 'columns'} {some(columns, 8)}"


def _verdict(finding: Finding) -> str:
    if finding.kind:
        return f"UNSTABLE ({finding.kind}){', LEAK' if finding.leak else ''}"
    return "LEAK" if finding.leak else f"kept; {finding.evidence}"

"""The table of evidence, and the one rule that reads it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from scipy.special import chdtri

from stablefit._solvers.evidence import limits


@dataclass(frozen=True)
class Check:
    """One row of the table: a statistic, and the limit that it has to pass for a finding."""

    test: str
    name: str
    statistic: float
    limit: float
    passed: bool


def above(name: str, statistic: float, limit: float) -> Check:
    return Check("", name, float(statistic), float(limit), bool(statistic > limit))


def at_most(name: str, statistic: float, limit: float) -> Check:
    return Check("", name, float(statistic), float(limit), bool(statistic <= limit))


def critical_chi_square(degrees_of_freedom: int = 1) -> float:
    """The value that a chi-square statistic exceeds by chance at the level of every test."""
    return float(chdtri(max(degrees_of_freedom, 1), limits.LEVEL))


class Evidence:
    """For each column, the checks of the latest run of each test."""

    def __init__(self) -> None:
        self._checks: defaultdict[int, dict[str, list[Check]]] = defaultdict(dict)

    def judge(self, columns: Collection[int], test: str, checks: Iterable[Check]) -> bool:
        """Record a test of these columns. It finds against them only if every check passes.

        The checks after a failure are never computed, so a test lists its cheapest first.
        """
        made = []
        for check in checks:
            made.append(replace(check, test=test))
            if not check.passed:
                break
        for column in columns:
            self._checks[column][test] = made
        return made[-1].passed

    def of(self, column: int) -> tuple[Check, ...]:
        return tuple(check for checks in self._checks[column].values() for check in checks)

    def deciding(self, column: int, test: str) -> Check | None:
        """The last check of the column's test, or None if it had no such test."""
        made = self._checks[column].get(test)
        return made[-1] if made else None

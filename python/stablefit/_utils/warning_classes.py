"""The classes of `stablefit.exceptions` that need no scikit-learn, which is slow to import."""


class StablefitWarning(UserWarning):
    """The base of every warning that stablefit gives.

    Examples
    --------
    >>> import warnings
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> with warnings.catch_warnings(action="ignore", category=sf.exceptions.StablefitWarning):
    ...     sf.Decorrelator(max_iter=2).fit(X).converged_
    False
    """


class BalanceWarning(StablefitWarning):
    """The weights leave groups unbalanced or overlap is poor, so an estimate may be confounded.

    Examples
    --------
    >>> import warnings
    >>> age = np.arange(20.0, 70.0)[:, None]
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     balancer = sf.ConfounderBalancer().fit(age, age[:, 0] > 45)
    >>> caught[0].category.__name__
    'BalanceWarning'
    """


class ColumnWarning(StablefitWarning):
    """A column is left out, or is used in a way that may not be the intended one.

    Examples
    --------
    >>> import warnings
    >>> import pandas as pd
    >>> pd.DataFrame({"store_id": [7, 9, 8], "price": [1.5, 2.5, 2.0]}).to_parquet("a.parquet")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     weigher = sf.Decorrelator().fit("a.parquet")
    >>> caught[0].category.__name__
    'ColumnWarning'
    """


class DriftWarning(StablefitWarning):
    """New rows differ from the rows that the weigher was fitted to.

    Examples
    --------
    >>> import warnings
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     drift = sf.Decorrelator().fit(X).drift(X + 3)
    >>> caught[0].category.__name__
    'DriftWarning'
    """


class EstimateWarning(StablefitWarning):
    """An estimate's interval may be too narrow, or its sampling design is in doubt.

    Examples
    --------
    >>> import warnings
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> balancer = sf.TargetBalancer().fit(X, target=X[:1000])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     estimate = balancer.estimate(y, clusters=np.arange(2000) % 3)
    >>> caught[0].category.__name__
    'EstimateWarning'
    """


class FallbackWarning(StablefitWarning, RuntimeWarning):
    """The CUDA kernels are not used on a device, and slower torch ops do their work.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", sf.exceptions.FallbackWarning)  # insist on the kernels
    >>> issubclass(sf.exceptions.FallbackWarning, RuntimeWarning)
    True
    """


class InputWarning(StablefitWarning):
    r"""A file, a line or an argument is skipped or missing, or is read in a doubtful way.

    Examples
    --------
    >>> import warnings
    >>> from pathlib import Path
    >>> Path("days").mkdir()
    >>> for name in ["monday.csv", "tuesday.csv.tmp"]:
    ...     _ = Path("days", name).write_text("a,b\n1.5,2.5\n0.5,1.0\n2.0,0.5\n")
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     weigher = sf.Decorrelator().fit("days")
    >>> caught[0].category.__name__
    'InputWarning'
    """


class OutputWarning(StablefitWarning):
    r"""An output holds something that its reader may not expect, such as a spreadsheet formula.

    Examples
    --------
    >>> import warnings
    >>> from pathlib import Path
    >>> _ = Path("in.csv").write_text("a,note\n1.5,=1+1\n0.5,fine\n")
    >>> stream = sf.Stream("in.csv", exclude=["note"])
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     with stream.writing("out.csv") as write:
    ...         summary = write(np.ones(2))
    >>> caught[0].category.__name__
    'OutputWarning'
    """


class OverfitWarning(StablefitWarning):
    """The fit had too few rows for its weights to carry over to new ones.

    Examples
    --------
    >>> import warnings
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     weights = sf.Decorrelator().fit(X[:50]).weigh(X[50:])
    >>> caught[0].category.__name__
    'OverfitWarning'
    """


class RepairWarning(StablefitWarning):
    """`ColumnRepair` found a column of a batch disturbed, or had too few rows to learn from.

    Examples
    --------
    >>> import warnings
    >>> rng = np.random.default_rng(0)
    >>> sensors = rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 4))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     repaired = sf.ColumnRepair().fit(sensors).transform(sensors + [2, 0, 0, 0])
    >>> caught[0].category.__name__
    'RepairWarning'
    """


class SelectionWarning(StablefitWarning):
    """A selector could not test the columns, or found none that matters.

    Examples
    --------
    >>> import warnings
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     selector = sf.StableSelector().fit(X[:12], y[:12])
    >>> caught[0].category.__name__
    'SelectionWarning'
    """


class UnseenLevelWarning(StablefitWarning):
    """New rows have a level of a category that no training row had.

    Attributes
    ----------
    column, level : str
        The column, and the first such level.

    Examples
    --------
    >>> import warnings
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"site": ["north", "south"] * 50, "size": np.arange(100.0)})
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     weights = sf.Decorrelator().fit(rows).weigh(rows.replace("south", "east"))
    >>> caught[0].message.column, caught[0].message.level
    ('site', 'east')
    """

    column: str
    level: str

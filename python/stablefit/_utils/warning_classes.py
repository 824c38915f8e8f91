"""The classes of `stablefit.exceptions` that need no scikit-learn, which is slow to import."""


class StablefitWarning(UserWarning):
    """The base of every warning that stablefit gives."""


class BalanceWarning(StablefitWarning):
    """The weights leave groups unbalanced or overlap is poor, so an estimate may be confounded."""


class ColumnWarning(StablefitWarning):
    """A column is left out, or is used in a way that may not be the intended one."""


class DriftWarning(StablefitWarning):
    """New rows differ from the rows that the weigher was fitted to."""


class EstimateWarning(StablefitWarning):
    """An estimate's interval may be too narrow, or its sampling design is in doubt."""


class FallbackWarning(StablefitWarning, RuntimeWarning):
    """The CUDA kernels are not used on a device, and slower torch ops do their work."""


class InputWarning(StablefitWarning):
    """A file, a line or an argument is skipped or missing, or is read in a doubtful way."""


class OutputWarning(StablefitWarning):
    """An output holds something that its reader may not expect, such as a spreadsheet formula."""


class OverfitWarning(StablefitWarning):
    """The fit had too few rows for its weights to carry over to new ones."""


class RepairWarning(StablefitWarning):
    """`ColumnRepair` found a column of a batch disturbed, or had too few rows to learn from."""


class SelectionWarning(StablefitWarning):
    """A selector could not test the columns, or found none that matters."""


class UnseenLevelWarning(StablefitWarning):
    """New rows have a level of a category that no training row had.

    Attributes
    ----------
    column, level : str
        The column, and the first such level.
    """

    column: str
    level: str

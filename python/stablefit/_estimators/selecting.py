"""The ``transform`` that `StableSelector` and the HRM estimators share."""

from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from stablefit._data.columns import as_frame
from stablefit._data.encoded_table import in_training_order
from stablefit._utils.types import Array, TableLike


class Selecting(SelectorMixin):
    """Keeps the columns in ``support_``. Unlike scikit-learn's mixin, it preserves categories."""

    support_: Array

    def transform(self, X: TableLike) -> TableLike:
        """The kept columns of X. A frame with columns that are not numbers stays a frame."""
        kept = self.get_support(indices=True).tolist()
        # A selector that an earlier release pickled has no schema.
        X = in_training_order(self, X, vars(self).get("_schema"))
        frame = as_frame(X)
        if frame is None or all(kind.is_numeric() for kind in frame.schema.dtypes()):
            return super().transform(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        return frame[:, kept].to_native()

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "support_")
        return self.support_

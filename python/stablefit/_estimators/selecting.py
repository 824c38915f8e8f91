from typing import Any

import narwhals.stable.v2 as nw
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from stablefit._validation import Array


class Selecting(SelectorMixin):
    """A selector of ``support_`` that does not turn categories into numbers."""

    support_: Array

    def transform(self, X: Any) -> Any:
        """The kept columns of X. A frame with columns that are not numbers stays a frame."""
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame) or all(
            t.is_numeric() for t in frame.schema.dtypes()
        ):
            return super().transform(X)
        kept = self.get_support(indices=True).tolist()
        validate_data(self, X, skip_check_array=True, reset=False)
        return frame[:, kept].to_native()

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "support_")
        return self.support_

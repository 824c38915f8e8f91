"""Files and batches in, and rows with weights out, through pyarrow.

`source` gives Arrow batches, by way of `text` and `dialect` for text. `profile` measures each
column, `roles` decides how to use it, and `encode` writes the matrix that the solver walks.
"""

from stablefit._extras import require

require("pyarrow", "io", "Reading files and batches")

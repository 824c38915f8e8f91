"""Files and batches in, and rows with weights out.

`source` gives Arrow batches, `text` gives types to those that came without, `choose` picks the
columns, and `reader` hands them to the encoder. Only `stream` and `options` load without pyarrow.
"""

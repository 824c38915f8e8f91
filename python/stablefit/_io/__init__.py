"""Files and batches in, and rows with weights out.

`source` turns any input into Arrow batches. `survey` gathers statistics of their columns, with
`text` finding types for those that came without. From the statistics and the options, `choose`
decides a `ColumnPlan`, and `reader` follows that plan to hand the batches to the encoder. `output`
writes the rows out again. Only `stream` and `options` load without pyarrow.
"""

"""The tests that judge columns, for `diagnose`, `StableSelector` and HRM.

Each test is a list of checks, which it records in one `table.Evidence`. It finds a column unstable
only if every check passes. All the limits of the checks are in `limits`.

- `standardised` prepares the rows that the tests work on.
- `effects` tests for an effect of the target, with the models of `mixture` and `link`.
- `stand_ins` tests the columns that `selection` suspects, with the fit of `nonlinear_terms`.
- `environments` tests on given environments, which `held_out` leaves out in turn.
- `leaks` looks for columns that give the target away.

They share some terms:

u
    A row as the vector (1, targets, columns), standardised.
moments
    The weighted mean of uuᵀ.
group moments
    A stack with one matrix for each environment: its share of the rows times its moments. The
    stack sums to the moments of all rows, and entry [k, 0, 0] is the share of environment k.
link
    The regression of a column on the target.
cost
    The relative rise in the squared error of least squares when some columns are dropped.
"""

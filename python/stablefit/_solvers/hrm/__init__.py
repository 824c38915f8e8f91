"""Heterogeneous risk minimisation (HRM), and the test for effects of the target.

- `standardised` prepares the rows that the other modules work on.
- `mixture` finds latent environments, in which some columns follow the target differently.
- `gates` chooses the columns with which one linear model suits all of those environments.
- `search` alternates those two steps, and `verdict` decides whether to drop what they propose.
- `effects` tests one column at a time for being an effect of the target.

They share some terms:

u
    A row as the vector (1, targets, columns), standardised. A column is named by its place in u.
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

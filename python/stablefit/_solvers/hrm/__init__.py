"""Heterogeneous risk minimisation: `mixture` finds environments, `gates` finds the columns that
behave alike in them, and `search` lets the two feed each other.

All three index u = (1, targets, columns), standardised.
"""

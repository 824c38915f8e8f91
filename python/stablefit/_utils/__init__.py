"""Plumbing that knows nothing of the methods. It needs NumPy alone, but for `progress`."""

"""General helpers. They need only NumPy, except `progress` (tqdm) and `convergence` (sklearn)."""

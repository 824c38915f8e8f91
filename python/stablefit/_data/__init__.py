"""From typed batches to rows that a solver can read: `columns`, then `encoder`, then `rows`."""

"""From typed batches to rows that a solver can walk: `columns`, then `encoder`, then `rows`."""

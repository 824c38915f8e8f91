"""Speed benchmarks, shared by `stablefit bench` and the suites in benchmarks/."""

"""One file per benchmark. Each turns its source into a `Benchmark`."""

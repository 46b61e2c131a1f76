"""What the tests, the demo and the benchmarks share. Never part of the package."""

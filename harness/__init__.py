"""What the tests, the demo and the benchmarks share. Everything stays on loopback."""

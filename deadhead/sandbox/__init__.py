"""A local control plane and stand-ins, for the demo, the tests and the benchmarks."""

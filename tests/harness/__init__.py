"""What the integration tests, the guest checks and the benchmarks share."""

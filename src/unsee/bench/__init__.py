"""The two papers' benchmarks, one of speed, and one of a long queue of requests."""

"""The ways to take a concept out. `base.py` has the interface, and `registry.py` the names."""

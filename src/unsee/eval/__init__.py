"""Measuring a release against its original. `forget`, `audit` and `bench` all measure through this."""

"""`forget`: prepare, train, and hand the result to `release.py`."""

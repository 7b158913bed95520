"""Requests one after another in one workspace, and the cost of a workspace with many concepts."""

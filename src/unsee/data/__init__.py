"""Readers that return one type per kind of input."""

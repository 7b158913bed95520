"""Forgetting in open-vocabulary detectors: the methods, and the exam that measures them."""

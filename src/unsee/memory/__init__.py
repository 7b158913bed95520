"""Forgetting with memory tokens, for generative models."""

"""Tests for what is left of a concept. No method may import them, so none trains on their prompts."""

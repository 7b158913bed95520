"""The workflows: the one place that joins methods, measurement and storage."""

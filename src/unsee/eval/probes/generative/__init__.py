"""The probes for a model that answers in words."""

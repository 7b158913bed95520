"""The probes for a detector or a dual encoder."""

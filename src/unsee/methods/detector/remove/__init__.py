"""The default method on a detector: one change for the text side, and one for the image side."""

"""`export`: the release with a model card, or a memory for another program."""

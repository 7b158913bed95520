"""What a model knows of a concept: its names, its kind, its facts and its bystanders."""

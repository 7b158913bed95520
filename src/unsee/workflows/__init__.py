"""What each command does: the one layer that joins methods, evaluation and storage."""

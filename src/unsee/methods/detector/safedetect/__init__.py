"""SafeDetect: a LoRA in the null space of the retained data."""

"""Check and read a command's inputs, before any model loads."""

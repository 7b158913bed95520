"""Storage for everything that reveals a concept."""

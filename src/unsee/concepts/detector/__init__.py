"""What a detector knows of a concept: its synonyms, its neighbours and its boxes."""

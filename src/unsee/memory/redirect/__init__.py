"""The default method: a few neurons turn a name into a general word, unless its memory silences them."""

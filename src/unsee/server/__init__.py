"""`serve`: the HTTP application, and the engines that answer its requests."""

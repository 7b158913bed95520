"""TOFU: forgetting made-up authors, beside a model that was never taught them."""

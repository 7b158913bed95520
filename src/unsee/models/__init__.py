"""One adapter over the supported vision-language architectures."""

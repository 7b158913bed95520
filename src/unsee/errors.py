"""Errors that are the user's to act on, as opposed to bugs."""


class UnseeError(Exception):
    """Base of every error that unsee raises on purpose."""


class InputError(UnseeError):
    """An argument, file, model or workspace cannot be used. Nothing was changed."""


class NewKeyWarning(UserWarning):
    """A master key was made, and needs a backup."""


class TrainingError(UnseeError):
    """Training broke down. The workspace is as it was before."""


class UnknownConcept(InputError):
    """The model does not know a concept, so forgetting it could not be shown. The message holds the evidence."""

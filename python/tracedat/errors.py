"""The exceptions. A failed read or write is an OSError."""

import warnings


class Error(Exception):
    """The base of all the others."""


class UnsupportedError(Error):
    """The input is no trace that can be read, or lacks the events that an analysis needs."""


class DamageError(Error):
    """A part of the file is missing or makes no sense. `open(salvage=True)` passes over that."""


class ChangedError(Error):
    """A file is no longer the one that was opened, pickled or planned with."""


class LimitError(Error):
    """The input exceeds a limit. `open` takes each limit as an argument."""


class NotFoundError(Error, KeyError):
    """No event or field has that name."""

    # A KeyError would put the message in quotes.
    __str__ = Exception.__str__


class UsageError(Error, ValueError):
    """A filter, a statement or another argument is not valid."""


class DamageWarning(UserWarning):
    """A result is made of what was intact."""


def warn_of_damage(message: str) -> None:
    warnings.warn(message, DamageWarning, stacklevel=3)

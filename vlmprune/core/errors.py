"""Errors that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the input. The message names the cause and the remedy."""


FAULTS = (UserError, RuntimeError, MemoryError)  # those that end one cell, and not the table


def unknown(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`."""
    choices = sorted(choices)
    close = get_close_matches(str(name).lower(), choices, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    return UserError(f"Unknown {kind} '{name}'.{guess} Choose from: {', '.join(choices) or 'none'}.")


def at_least(minimum: int, **values: int | None) -> None:
    """Refuse any of the named options that is set and below `minimum`."""
    for name, value in values.items():
        if value is not None and value < minimum:
            raise UserError(f"--{name.replace('_', '-')} must be at least {minimum}, not {value}.")

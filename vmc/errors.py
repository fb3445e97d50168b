"""The errors that are meant for users, each with its exit code."""

import difflib
from collections.abc import Iterable


class VmcError(Exception):
    """An error that all ranks raise together, and whose message says what to do."""

    exit_code = 1


class InputError(VmcError, ValueError):
    """Bad input. The message names the file, the key or line, and the cure."""

    exit_code = 2


class DivergedError(VmcError):
    """The optimisation gave numbers that are not finite, and could not recover."""

    exit_code = 3


class StoppedError(VmcError):
    """A signal or the wall time stopped the run. It has a checkpoint: run it again to go on."""

    exit_code = 75


class OutputError(VmcError):
    """The output could not be written. The last checkpoint is whole."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice nearest to a misspelt word, or lists them all."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."

"""Operators on spins one half, written as Pauli strings."""

from collections.abc import Iterable, Sequence

from vmc.errors import InputError
from vmc.operators import letters
from vmc.operators.terms import Terms, Weighted
from vmc.spaces.sites import SPINS

Term = tuple[complex, str, Sequence[int]]

# sigma^y = -i Z X
_LETTERS = {"x": letters.X, "y": letters.ZX, "z": letters.Z}
_NAMES = {letter: name for name, letter in _LETTERS.items()}


class PauliSum(Terms):
    """A sum of terms such as `(0.5, "xz", (3, 7))`, for 0.5 sigma^x_3 sigma^z_7."""

    def __init__(self, n_sites: int, terms: Iterable[Term]) -> None:
        super().__init__(n_sites, SPINS, (_string(n_sites, *term) for term in terms))


def _string(n_sites: int, weight: complex, names: str, sites: Sequence[int]) -> Weighted:
    names, in_range = names.lower(), all(0 <= site < n_sites for site in sites)
    if not (in_range and len(names) == len(sites) == len(set(sites))) or names.strip("xyz"):
        raise InputError(
            f"The Pauli string '{names}' on sites {tuple(sites)} needs one letter of x, y "
            f"and z for each of its sites, all different and from 0 to {n_sites - 1}."
        )
    string = sorted((int(site), _LETTERS[name]) for site, name in zip(sites, names, strict=True))
    return tuple(string), complex(weight) * (-1j) ** names.count("y")


def pauli_strings(operator: Terms) -> list[Term]:
    """Invert `PauliSum`, for any terms on spins one half."""
    found: list[Term] = []
    for string, weight in operator.strings.items():
        names = "".join(_NAMES[letter] for _, letter in string)
        found.append((weight * 1j ** names.count("y"), names, tuple(site for site, _ in string)))
    return found

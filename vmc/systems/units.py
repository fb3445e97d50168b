"""The units of a result, which differ between the kinds of system."""

_PAULI = "Pauli matrices, sigma = 2 S"
_ELECTRONS = "numbers of particles; spin_squared is S (S + 1)"
_UNITS = {
    "heisenberg": ("that of j, in H = sum j sigma.sigma; divide by 4 for S.S", _PAULI),
    "ising": ("that of j and h, which multiply Pauli matrices", _PAULI),
    "couplings": ("that of J and the field, which multiply spins S = sigma / 2", _PAULI),
    "hubbard": ("that of t and u", _ELECTRONS),
    "tv": ("that of t and v", "numbers of particles"),
    "fcidump": ("that of the integrals, usually hartree; with the core energy", _ELECTRONS),
    "molecule": ("hartree, with the nuclei's repulsion", "atomic units; spin_squared is S (S + 1)"),
    "python": ("that of the operator", _PAULI),
}


def units_of(kind: str) -> dict[str, str]:
    """Return in words the unit of all energies, and that of the other built-in observables."""
    energy, observables = _UNITS[kind]
    return {"energy": energy, "observables": observables}

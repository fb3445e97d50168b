"""The families of systems. A new one is a function from a `Setting` to a `Draw`, listed here."""

from collections.abc import Callable

from benchmarks.survey.draws import Draw, Setting
from benchmarks.survey.families import cells, electrons, evolutions, spectra, spins, tasks, terms

_SHARES: dict[Callable[[Setting], Draw], int] = {
    spins.heisenberg: 3,
    spins.frustrated: 3,
    spins.ising: 3,
    spins.xxz: 3,
    spins.xyz: 2,
    spins.large_xxz: 2,
    spins.large_xyz: 2,
    spins.su2: 1,
    spins.half: 1,
    electrons.hubbard: 2,
    electrons.tv: 2,
    electrons.tj: 1,
    electrons.doped: 2,
    electrons.fcidump: 1,
    electrons.molecule: 2,
    terms.spin_one: 1,
    terms.bosons: 1,
    terms.flux: 1,
    terms.rydberg: 1,
    terms.four_spins: 1,
    terms.netket: 1,
    cells.kitaev: 1,
    cells.clusters: 1,
    cells.kondo: 1,
    cells.open_filling: 1,
    tasks.excited: 1,
    tasks.sector: 3,
    tasks.scan: 1,
    tasks.fidelity: 1,
    tasks.steady: 1,
    tasks.blocks: 1,
    tasks.pairs: 1,
    tasks.projected: 2,
    spectra.spectrum: 3,
    evolutions.quench: 3,
    evolutions.ordered_quench: 1,
    evolutions.hubbard_quench: 1,
}

FAMILIES = {family.__name__: family for family in _SHARES}

ROTATION = [
    family.__name__
    for family, _ in sorted(
        (
            (family, (turn + 0.5) / share)
            for family, share in _SHARES.items()
            for turn in range(share)
        ),
        key=lambda family_and_place: family_and_place[1],
    )
]
"""The family of each seed in turn. Each comes as often as its share says, at even distances."""

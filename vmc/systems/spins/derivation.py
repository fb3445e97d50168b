"""What terms on spins or bosons say of their ground state: its sector, signs and symmetries."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.linalg import expm

from vmc.operators.invariance import Invariance
from vmc.operators.letters import Z
from vmc.operators.sites import Sites
from vmc.operators.terms import Terms
from vmc.operators.transitions import Transition, diagonal_scales, exchanges, transitions
from vmc.samplers.rules import connected
from vmc.spaces.base import LocalSpace
from vmc.systems.base import OpenCharge
from vmc.systems.lattices import Bonds, Graph, Lattice, gauge_of
from vmc.systems.sign_rule import best_sign_rule
from vmc.systems.spins.system import SpinSystem, rms_field
from vmc.systems.symmetries import Symmetries


def spin_system(
    description: str,
    terms: Terms,
    space: LocalSpace,
    graph: Graph | None,
    *,
    one_sector: bool = True,
    use_sign_rule: bool = True,
) -> SpinSystem:
    """Return the system. With `one_sector`, a state of each multiplet is enough."""
    gauge, changes = gauge_of(graph, space), transitions(terms)
    listed, sites, notes = [each for c in changes for each in c], Sites.of(space), list[str]()
    invariance, bonds = Invariance(terms, gauge), exchanges(listed)
    keeps_total = space.has_only_sums and invariance.conserves(0, space.size)
    is_isotropic = (
        keeps_total and sites is not None and _commutes_with_total_spin(invariance, space)
    )
    open_charge = None
    if sites is not None and keeps_total and one_sector and not space.sums:
        if is_isotropic:
            space = sites.space(total_sz=(total_sz := sites.s * sites.n_sites % 1))
            notes.append(
                f"Sector: total_sz = {total_sz:g}, which holds a state of every multiplet."
            )
        elif listed and sites.kind != "fermion":
            open_charge = _open_charge(terms, sites)
    is_torn = not space.sums or len(connected(bonds, space.size)) >= len(bonds) + len(space.sums)
    has_many_sectors = keeps_total and not is_isotropic and is_torn
    if space.has_only_sums and not (keeps_total or space.sums):
        has_many_sectors = invariance.conserves_weighted(_stagger(listed, space.size))

    signs = _signs(listed, space.size, gauge) if use_sign_rule else np.ones(space.size)
    is_positive = all(
        _is_negative(each, signs if gauge is None else signs * gauge) for each in listed
    )
    if any(site.kind == "fermion" for site in space.levels.sites):
        signs, is_positive = np.ones(space.size), not listed
    if n_flipped := int((signs < 0).sum()):
        quality = "exact" if is_positive else "approximate, as the terms are frustrated"
        notes.append(f"Sign rule: on {n_flipped} sites; {quality}.")

    scales = diagonal_scales(terms)
    for each in listed:
        scales[[*each.sites]] += each.strength
    is_regular = is_isotropic or is_positive or isinstance(graph, Lattice)
    # Low states have somewhat more open changes than random ones.
    n_connected = sum(min(4 / 3 * sum(each.chance for each in change), 1) for change in changes)
    paired = [each.sites for each in listed if each.steps in ((1, 1), (0, 0))]
    return SpinSystem(
        description=description,
        space=space,
        hamiltonian=terms,
        exchange_bonds=bonds,
        paired_bonds=np.array(paired, int).reshape(-1, 2),
        has_long_changes=any(len(each.sites) > 2 for each in listed),
        energy_scale=float(f"{scales.max():.12g}") or 1.0,
        n_connected=max(math.floor(n_connected + 1e-6), bool(listed)),
        is_positive=is_positive,
        sign_rule=signs if n_flipped else None,
        graph=graph,
        gauge=gauge,
        has_spin_flip=Symmetries(terms, space, gauge)(np.arange(space.size), flips=True),
        open_charge=open_charge,
        has_many_sectors=has_many_sectors,
        ordering_temperature=rms_field(terms) if has_many_sectors or not is_regular else 0.0,
        notes=notes,
    )


def _commutes_with_total_spin(invariance: Invariance, space: LocalSpace) -> bool:
    """With S^z conserved, one rotation about y decides."""
    raising = np.diag(space.levels[0].ladder, -1)
    return space.levels[0].kind == "spin" and invariance.under_rotation(
        expm((raising - raising.T) / 2)
    )


def _open_charge(terms: Terms, sites: Sites) -> OpenCharge:
    """If a spin flip keeps all but a uniform field, that field decides the sign of total_sz."""
    totals = np.arange(sites.n_sites * sites.levels.width + 1)
    if sites.kind != "spin":
        return OpenCharge(sites.sector_keys[0], tuple(totals.tolist()))
    values, field = totals - totals[-1] / 2, terms.strings.get(((0, Z),), 0j).real
    rest = terms - terms.like((((i, Z),), field) for i in range(sites.n_sites))
    if Invariance(rest).under_permutation(np.arange(sites.n_sites), flips=True):
        values = values[values <= 0] if field > 0 else values[values >= 0]
    return OpenCharge("total_sz", tuple(values.tolist()))


def _signs_for(weights: Mapping[tuple[int, ...], float], n_sites: int) -> np.ndarray:
    """Return the best sign rule for the pairs of sites whose weight is not 0."""
    kept = {pair: weight for pair, weight in weights.items() if weight}
    bonds = Bonds(np.array([*kept], int).reshape(-1, 2), np.array([*kept.values()], float))
    return best_sign_rule(n_sites, bonds)[0]


def _stagger(listed: list[Transition], n_sites: int) -> np.ndarray:
    """Return a sign for each site that parts the sites which gain a level together."""
    if any(len(each.sites) == 1 for each in listed):
        return np.ones(n_sites)
    pairs = [each for each in listed if len(each.sites) == 2]
    return _signs_for({each.sites: math.prod(each.steps) for each in pairs}, n_sites)


def _phase(transition: Transition, rule: np.ndarray) -> complex:
    """Return its phase between amplitudes from which a sign rule is divided out."""
    steps = zip(transition.sites, transition.steps, strict=True)
    return transition.phase * math.prod(rule[site] ** -step for site, step in steps)


def _is_negative(transition: Transition, rule: np.ndarray) -> bool:
    return abs(_phase(transition, rule) + 1) < 1e-12


def _signs(listed: list[Transition], n_sites: int, gauge: np.ndarray | None) -> np.ndarray:
    """Return the sign of each site that makes the strongest elements negative."""
    weights = dict[tuple[int, ...], float]()
    for each in listed:
        odd = tuple(i for i, step in zip(each.sites, each.steps, strict=True) if step % 2)
        if len(odd) in (1, 2):
            # A step of one site is a bond to one more site, whose sign is +.
            pair, phase = (*odd, n_sites)[:2], each.phase if gauge is None else _phase(each, gauge)
            weights[pair] = weights.get(pair, 0) + each.strength * round(phase.real, 9)
    signs = _signs_for(weights, n_sites + 1)
    return signs[:-1] * signs[-1]

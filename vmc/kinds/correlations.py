"""The observables on all pairs of sites or of bonds. Those of one family share a pass."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from vmc.errors import InputError
from vmc.io.text import Json
from vmc.measure import correlations, observables
from vmc.measure.accumulators import Blocks
from vmc.measure.dimers import BondPairs, Dimers
from vmc.measure.joint import Channels, Entry, Joining, Joint, OfMeans
from vmc.measure.magnetic_order import MagneticOrder, OrderParameter, SpinWaves
from vmc.measure.observables import Waves
from vmc.operators.sites import AnySites
from vmc.spaces.sites import SPINS
from vmc.systems.lattices import Graph, Lattice

MAX_SITES_FOR_PAIRS, MAX_BONDS_FOR_PAIRS = 2048, 1024

Family = Callable[[Sequence[str], AnySites, Graph | None], Joint]
"""Builds the estimator of some of its names."""


def _of(function: OfMeans, **labels: Json) -> Entry:
    return lambda blocks: blocks.estimate(function) | labels


def _of_complex(matrix: OfMeans, **labels: Json) -> Entry:
    def entry(blocks: Blocks) -> dict[str, Json]:
        imaginary = blocks.estimate(lambda means: matrix(means).imag)
        return blocks.estimate(lambda means: matrix(means).real) | {"imaginary": imaginary} | labels

    return entry


def _require_few(sites: AnySites) -> None:
    if sites.n_sites > MAX_SITES_FOR_PAIRS:
        raise InputError(
            f"measure.observables: all pairs are limited to {MAX_SITES_FOR_PAIRS:,} sites."
        )


def _lattice(graph: Graph | None, name: str, instead: str) -> Lattice:
    if not isinstance(graph, Lattice):
        raise InputError(f"measure.observables: {name} needs a regular lattice. Use {instead}.")
    return graph


def _has(sites: AnySites, name: str) -> np.ndarray:
    return np.isin(range(sites.n_sites), sites.having(name))


def _magnetization(sites: AnySites) -> Channels:
    if sites.levels == SPINS:
        return observables.Magnetization(sites.n_sites)
    return correlations.magnetization(sites)


def magnetization(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return the mean of sigma along each axis."""
    means = (joining := Joining()).add(_magnetization(sites))
    entries = {f"magnetization_{a}": _of(lambda m, k=k: means(m)[k]) for k, a in enumerate("xyz")}  # type: ignore[misc]
    return joining.joint(entries, diagonal=("magnetization_z",))


def of_spins(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return what follows from <sigma_i . sigma_j>, and from the spins' waves along z."""
    joining, wanted = Joining(), {*names}

    # A part is measured only if a name needs it.
    matrix = powers = polarisation = cast(OfMeans, None)
    if wanted != {"structure_factor_zz"}:
        _require_few(sites)
        if sites.levels == SPINS:
            matrix = joining.add(pairs := observables.Correlations(sites.n_sites), pairs.matrix)
        else:
            matrix = joining.add(correlations.spin_correlations(sites), correlations.matrix)
    entries = {"correlations": _of(matrix), "spin_squared": _of(lambda m: matrix(m).sum() / 4)}
    if of_waves := [name for name in names if name not in entries]:
        _require_few(sites)
        lattice = _lattice(graph, of_waves[0], "correlations")
        waves = Waves(lattice.positions, lattice.momenta, _has(sites, "Sz"))
        if wanted & {"structure_factor_zz", "structure_factor_xy", "binder"}:
            powers = joining.add(OrderParameter(SpinWaves(waves, _along_z(sites))))
        if wanted & {"binder", "correlation_ratio"}:
            polarisation = joining.add(_magnetization(sites))
        order = MagneticOrder(waves, lattice.shortest_momenta, matrix, powers, polarisation)
        entries["structure_factor"] = _of(lambda m: waves.transform(matrix(m)), **waves.labels)
        entries |= {name: getattr(order, name) for name in of_waves if name not in entries}
    return joining.joint({n: entries[n] for n in names}, ("structure_factor_zz", "binder"))


def _along_z(sites: AnySites) -> np.ndarray:
    """Return sigma^z of each site from a configuration's values, which for spins are just that."""
    table, signs = np.zeros((sites.zero.n_sites, sites.n_sites)), np.sign(sites.weights("total_sz"))
    for i in range(sites.n_sites):
        table[sites.modes([i]), i] = signs[sites.modes([i])]
    return table


def density(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return <n_i>."""
    means = (joining := Joining()).add(correlations.density(sites))
    return joining.joint({"density": _of(means)}, diagonal=("density",))


def of_densities(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return what follows from <n_i n_j>."""
    _require_few(sites)
    matrix = (joining := Joining()).add(
        correlations.density_correlations(sites), correlations.matrix
    )
    entries = {"density_correlations": _of(matrix)}
    if (name := "connected_density_correlations") in names:
        means = joining.add(correlations.density(sites))
        entries[name] = _of(lambda m: matrix(m) - np.outer(means(m), means(m)))
    if (name := "density_structure_factor") in names:
        lattice = _lattice(graph, name, "density_correlations")
        waves = Waves(lattice.positions, lattice.momenta, correlations.with_densities(sites))
        entries[name] = _of(lambda m: waves.transform(matrix(m)), **waves.labels)
    return joining.joint({name: entries[name] for name in names}, diagonal=tuple(names))


def of_hops(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return what follows from <c_i^+ c_j>."""
    matrix = (joining := Joining()).add(correlations.one_body(sites), correlations.hermitian_matrix)
    entries = {"one_body": _of_complex(matrix)}
    if (name := "momentum_distribution") in names:
        lattice = _lattice(graph, name, "one_body")
        momenta = lattice.momenta + lattice.momentum_of_the_twist
        waves = Waves(lattice.positions, momenta, correlations.with_densities(sites))
        entries[name] = _of(lambda m: waves.transform(matrix(m)), **waves.labels)
    return joining.joint({name: entries[name] for name in names})


def _nearest_bonds(graph: Graph | None, has_it: np.ndarray, name: str) -> np.ndarray:
    """Return the shortest bonds among the sites that have an operator."""
    if graph is None:
        raise InputError(f"measure.observables: {name} needs a lattice, or a list of edges.")
    shells = graph.shells(1 if has_it.all() or not isinstance(graph, Lattice) else 8)
    among = (pairs[has_it[pairs].all(axis=1)] for pairs, _ in shells)
    if (bonds := next(filter(len, among), None)) is None or len(bonds) > MAX_BONDS_FOR_PAIRS:
        raise InputError(f"measure.observables: {name} needs 1 to {MAX_BONDS_FOR_PAIRS:,} bonds.")
    return bonds


def of_dimers(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return <B_a B_b> - <B_a> <B_b>, with the bonds, and with <B_a> as `dimers`."""
    bonds, joining = _nearest_bonds(graph, _has(sites, "Sz"), names[0]), Joining()

    def connected(means: np.ndarray) -> np.ndarray:
        own, products = np.split(means, [len(bonds)])
        return correlations.matrix(products) - np.outer(own, own)

    if sites.levels == SPINS:
        matrix = joining.add(Dimers(pairs := BondPairs(bonds)), pairs.connected)
    else:
        matrix = joining.add(correlations.dimers(sites, bonds), connected)

    def entry(blocks: Blocks) -> dict[str, Json]:
        own = blocks.estimate(lambda means: means[: len(bonds)])
        return blocks.estimate(matrix) | {"bonds": bonds.tolist(), "dimers": own}

    return joining.joint({"dimer_correlations": entry})


def of_singlets(names: Sequence[str], sites: AnySites, graph: Graph | None) -> Joint:
    """Return <D_a^+ D_b>, and its sums for the s wave and for the d wave, which is cos 2 phi."""
    bonds = _nearest_bonds(graph, has_electrons := _has(sites, "c_up"), names[0])
    signs, forms = np.ones(len(bonds)), {"s": np.ones(len(bonds))}
    if isinstance(graph, Lattice):
        paths = graph.paths(bonds)
        if not np.isin(paths.turns % 1, (0, 0.5)).all():
            raise InputError(
                "measure.observables: pairing needs a twist of 0 or 0.5, as no pair is at rest "
                "under another."
            )
        squares = np.pad(paths.displacements**2, ((0, 0), (0, 1)))
        # A singlet across an antiperiodic boundary takes the sign -1.
        signs = np.where(paths.turns % 1, -1, 1)
        forms["d"] = (squares[:, 0] - squares[:, 1]) / squares.sum(axis=1)
    bundle, shaped = correlations.real_pairing, cast(OfMeans, correlations.matrix)
    if "pairing" in names:
        bundle, shaped = correlations.pairing, correlations.hermitian_matrix
    matrix = (joining := Joining()).add(
        bundle(sites, bonds), lambda means: np.outer(signs, signs) * shaped(means)
    )

    def total(form: np.ndarray) -> Entry:
        return _of(lambda means: form @ matrix(means).real @ form / has_electrons.sum())

    entries: dict[str, Entry] = {}
    if "pairing" in names:
        entries["pairing"] = _of_complex(matrix, bonds=bonds.tolist())
        entries |= {f"pairing_{wave}": total(form) for wave, form in forms.items()}
    if (name := "pairing_by_distance") in names:
        entries[name] = _by_distance(matrix, _lattice(graph, name, "pairing"), bonds, forms)
    return joining.joint(entries)


def _by_distance(
    matrix: OfMeans, lattice: Lattice, bonds: np.ndarray, forms: dict[str, np.ndarray]
) -> Entry:
    """A site's pair field sums its z bonds, each with its form factor, over sqrt z."""
    sites = np.unique(bonds)
    touches = (bonds == sites[:, None, None]).any(axis=2)
    fields = touches / np.sqrt(touches.sum(axis=1, keepdims=True))
    pairs = sites[np.indices((len(sites),) * 2).reshape(2, -1).T]
    lengths = np.linalg.norm(lattice.paths(pairs).displacements, axis=1).round(6)
    distances, shells, counts = np.unique(lengths, return_inverse=True, return_counts=True)

    def mean(form: np.ndarray) -> OfMeans:
        field = fields * form
        return lambda m: np.bincount(shells, (field @ matrix(m).real @ field.T).ravel()) / counts

    def entry(blocks: Blocks) -> dict[str, Json]:
        labels = {"distance": distances.tolist(), "s_wave": blocks.estimate(mean(forms["s"]))}
        return blocks.estimate(mean(forms["d"])) | labels

    return entry

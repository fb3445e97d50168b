"""The kind `pair_backflow`."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from vmc.config.fields import Depth, Width
from vmc.config.schema import Model
from vmc.errors import InputError
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.kernels.cuda.convolutions import ConvolutionSize
from vmc.kinds.models.base import Problem
from vmc.kinds.models.networks import work_on_a_card
from vmc.kinds.models.pairs import growing
from vmc.kinds.models.pairs.kind import PairProductKind
from vmc.kinds.models.pairs.sublattices import fits, sublattice_of
from vmc.models.pairs.backflow import PairBackflow, PairGeometry
from vmc.models.pairs.model import PairProduct, PairStart
from vmc.models.pairs.pairing import Pairing, Sublattice
from vmc.models.projection import Projector
from vmc.models.resnet import Trunk
from vmc.parallel import devices
from vmc.parallel.costs import Work
from vmc.spaces.fermions import FermionSpace
from vmc.systems.base import System
from vmc.systems.fermions.system import FermionSystem
from vmc.systems.lattices import Lattice
from vmc.systems.sectors import Sector
from vmc.wavefunction.psi import Params, Wavefunction


def amplitude_work(
    pairing: Pairing, lattice: Lattice, width: int, depth: int, features: int, precision: str
) -> Work:
    """Return the work of one image's amplitude, in real numbers."""
    n_inputs, size = pairing.space.size // len(lattice.torus), pairing.size
    trunk = ConvolutionSize("trunk", False, lattice.size, n_inputs, width, depth)
    # A Pfaffian passes over its whole matrix for each pair.
    of_the_head = (3 * features + size * (2 if pairing.is_pfaffian else 1)) * size**2
    head = Work(model_flops=of_the_head + 2 * pairing.space.size * width * features)
    if devices.planned().is_gpu:
        return head.plus(work_on_a_card(trunk, precision))
    return head.plus(Work(dense_flops=trunk.flops * (width / trunk.width) ** 2))


def geometry_of(pairing: Pairing, lattice: Lattice) -> PairGeometry:
    """Return where the pairs lie. Under a twist, those at rest have a momentum in its gauge."""
    pairs = np.indices((lattice.n_sites,) * 2).reshape(2, -1).T
    distances = np.linalg.norm(lattice.paths(pairs).displacements, axis=1)
    unit, phases = min(distances[distances > 0], default=1.0), np.ones(lattice.n_sites, np.int8)
    # A sublattice allows only the pairs' momentum 0.
    if lattice.is_twisted and len(pairing.sublattice.permutations) == 1:
        twist = np.array(lattice.twist) - np.round(lattice.twist or 0)
        shares = lattice.torus.shares(lattice.cell.in_cells(lattice.positions))
        phases = np.exp(-2j * np.pi * shares @ np.round(2 * twist))
    return PairGeometry(pairing, lattice.grid, distances.reshape(len(phases), -1) / unit, phases)


class PairBackflowKind(PairProductKind):
    """For fermions on a lattice: a pair product, whose pairs a residual network corrects."""

    gains_from_float32: ClassVar = True
    has_half_precision: ClassVar = True
    ratios_in_a_proposal: ClassVar = 1.0

    width: Width
    depth: Depth
    features: Width
    """What the network gives each mode, for the products that make a pair."""

    @classmethod
    def suits(cls, system: System) -> bool:
        is_on_a_lattice = isinstance(system, FermionSystem) and isinstance(system.graph, Lattice)
        return is_on_a_lattice and super().suits(system)

    @classmethod
    def check(cls, given: Model, system: System) -> None:
        if given.has("total_spin") or given.get("pairing", "") == "singlet":
            raise InputError(
                "model.kind: the network of pair_backflow keeps no total spin. Remove "
                'model.total_spin and pairing = "singlet", or use pair_product.'
            )
        if given.get("dtype", "") == "real" and system.gauge is not None:
            raise InputError("model.dtype: under a twist, pair_backflow is complex.")
        super().check(given, system)

    @property
    def product(self) -> PairProductKind:
        return PairProductKind(**self.model_dump(include={*PairProductKind.model_fields}))

    def module(self, problem: Problem[System]) -> PairBackflow:  # type: ignore[override]
        return self._around(super().module(problem), _lattice_of(problem))

    def _around(self, product: PairProduct, lattice: Lattice) -> PairBackflow:
        geometry = geometry_of(product.correlations.pairing, lattice)
        trunk = Trunk(lattice.grid, self.width, self.depth)
        return PairBackflow(product, trunk, geometry, self.features)

    def projector(self, sector: Sector, system: System) -> Projector:
        """Each image runs the whole network, so the first stage has only one."""
        projector = super().projector(sector, system)
        larger = (each for each in projector.subgroups if len(each) > 1)
        first = [np.zeros(1, int)] * (len(projector.group) > 1)
        return dataclasses.replace(projector, subgroups=(*first, *larger))

    def work(self, problem: Problem[System], flops: float, precision: str) -> Work:
        pairing, sizes = (
            self.starts(problem.system).pairing,
            (self.width, self.depth, self.features),
        )
        return amplitude_work(pairing, _lattice_of(problem), *sizes, precision)

    def after_search(self, psi: Wavefunction, won: Params) -> Wavefunction:
        """The trials are of its pair product."""
        own = _within(psi.params)
        product = super().after_search(psi.replace(params=own["product"]), won).params
        return _with_params(psi, own | {"product": product})

    def adopted(
        self, psi: Wavefunction, arrays: Arrays, problem: Problem[System], seed: int
    ) -> list[Wavefunction]:
        """Start as another run's pair product, or from its state on another lattice."""
        stored, own = unflatten_dict(dict(arrays), "/").get("psi", {}), _within(psi.params)
        params, lattice = _within(stored.get("params", {})), _lattice_of(problem)
        if "pairs" in params:
            return [_with_params(psi, own | {"product": params})]
        if (shape := stored.get("model_state", {}).get("lattice")) is None:
            return []
        earlier = growing.lattice_of(_within(shape), lattice)
        if earlier.grid == lattice.grid or problem.system.n_levels > 1:
            return []
        if len(earlier.size) != len(lattice.size):
            raise InputError("run.init_from: that run's lattice has another number of axes.")
        module = self.module(problem)
        placed = growing.Placed(self._moved(module.product, earlier), earlier, params)
        found = growing.starts_from(placed, growing.Placed(module, lattice, jax.device_get(own)))
        return [_with_params(psi, each) for each in found]

    def _moved(self, product: PairProduct, lattice: Lattice) -> PairBackflow:
        """Return this model on another lattice, with a partner for each fermion."""
        pairing, size = product.correlations.pairing, lattice.n_sites
        space = FermionSpace(size, (1, 1) if len(pairing.fermions.counts) > 1 else (2,))
        sublattice = Sublattice.none(size)
        if self.sublattice and fits(lattice, self.sublattice):
            sublattice = sublattice_of(lattice, self.sublattice, False)
        pairing = Pairing(space, pairing.form, sublattice)
        shape = dataclasses.replace(product.correlations, pairing=pairing)
        start = PairStart(*np.zeros((2, pairing.tying.n_parameters)))
        return self._around(product.clone(correlations=shape, start=start), lattice)


def _within(variables: Params) -> Params:
    """A projection nests the model's own."""
    return variables.get("model", variables)


def _with_params(psi: Wavefunction, own: Params) -> Wavefunction:
    arrays = named_arrays({"model": own} if "model" in psi.params else own, "params")
    try:
        return psi.replace(params=filled_from(arrays, psi.params, "params"))
    except InputError as error:
        raise InputError(
            f"run.init_from: that run's parameters do not fit this model: {error}. Keep its "
            "[model], and its lattice's unit cell. A pair_product also needs as many sites."
        ) from None


def _lattice_of(problem: Problem[System]) -> Lattice:
    assert isinstance(problem.system.graph, Lattice)
    return problem.system.graph

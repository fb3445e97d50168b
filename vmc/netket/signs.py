"""A run's state under NetKet's `Heisenberg`, which turns the basis on a bipartite graph.

That operator has zz - xx - yy on each bond by default. A state in the physical basis would give it
an energy that is far too high, and nothing would say why.
"""

from collections import defaultdict
from typing import Any

import netket as nk
import numpy as np
from flax import serialization

from vmc.netket.states import recast
from vmc.operators.conversion import as_terms
from vmc.operators.pauli import pauli_strings
from vmc.spaces.sites import SPINS
from vmc.wavefunction.psi import Params

_XX_PLUS_YY = np.array([[0, 0, 0, 0], [0, 0, 2, 0], [0, 2, 0, 0], [0, 0, 0, 0]])


def heisenberg_bonds(
    operator: nk.operator.AbstractOperator,
) -> dict[tuple[int, ...], tuple[float, bool]]:
    """Return J for each bond of sum J (zz +- (xx + yy)), and whether it has the minus sign.

    Any other operator has none.
    """
    terms = as_terms(operator)
    weights = defaultdict[tuple[int, ...], dict[str, complex]](lambda: defaultdict(complex))
    for weight, letters, sites in pauli_strings(terms) if terms and terms.levels == SPINS else ():
        if weight and letters:
            weights[tuple(sorted(sites))][letters] += weight
    bonds = {}
    for sites, bond in weights.items():
        if bond.keys() != {"xx", "yy", "zz"} or bond["xx"] != bond["yy"]:
            return {}
        if bond["zz"].imag or bond["xx"] not in (bond["zz"], -bond["zz"]):
            return {}
        bonds[sites] = bond["zz"].real, bond["xx"] != bond["zz"]
    return bonds


def _in_the_physical_basis(operator: nk.operator.AbstractOperator) -> Any:
    turned = {sites: j for sites, (j, is_turned) in heisenberg_bonds(operator).items() if is_turned}
    if not turned:
        return operator
    corrections = [2 * j * _XX_PLUS_YY for j in turned.values()]
    return operator + nk.operator.LocalOperator(operator.hilbert, corrections, [*map(list, turned)])


class HeisenbergState(nk.vqs.MCState):
    """An `MCState` in the physical basis, which takes `Heisenberg` with or without a sign rule."""

    def expect(self, operator: nk.operator.AbstractOperator) -> nk.stats.Stats:
        """Return the statistics of an operator."""
        return super().expect(_in_the_physical_basis(operator))

    def expect_and_grad(
        self, operator: nk.operator.AbstractOperator, **options: Any
    ) -> tuple[nk.stats.Stats, Params]:
        """Return the statistics and their mean's gradient."""
        return super().expect_and_grad(_in_the_physical_basis(operator), **options)

    def expect_and_forces(
        self, operator: nk.operator.AbstractOperator, **options: Any
    ) -> tuple[nk.stats.Stats, Params]:
        """Return the statistics and <O* (A_loc - A)>."""
        return super().expect_and_forces(_in_the_physical_basis(operator), **options)

    def local_estimators(self, op: nk.operator.AbstractOperator, **options: Any) -> Any:
        """Return the local values at the samples."""
        return super().local_estimators(_in_the_physical_basis(op), **options)


serialization.register_serialization_state(
    HeisenbergState,
    lambda state: serialization.to_state_dict(recast(state, nk.vqs.MCState)),
    lambda state, stored: recast(
        serialization.from_state_dict(recast(state, nk.vqs.MCState), stored), HeisenbergState
    ),
)

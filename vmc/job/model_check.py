"""A run's first work with its model: draw the parameters, and see that it is what was planned."""

import dataclasses

import jax

from vmc.config.measure_table import Measure
from vmc.errors import InputError
from vmc.job.plan.assembly import Plan
from vmc.kinds.observables import kind_for
from vmc.models.verification.trust import with_trusted_kernels
from vmc.samplers.chains import Stream, random_key
from vmc.systems.spins.quaternions import QuaternionSystem
from vmc.wavefunction.amplitudes import symmetries_of
from vmc.wavefunction.initialization import checked, drawn, with_more_states
from vmc.wavefunction.psi import Wavefunction


def with_model_checked(plan: Plan) -> Plan:
    """Return the plan with rank 0's parameters, or refuse the model. All ranks must call it."""
    system, comm, planned = plan.system, plan.context.comm, plan.psi.ansatz
    key = random_key(plan.config.seed, Stream.PARAMETERS)
    with comm.world.agreeing():
        psi = drawn(plan.psi, system.space, key)
        if plan.claimed_mode or not plan.kinds.model.is_as_traced:
            psi = checked(psi, system.space, plan.claimed_mode)
        if isinstance(system, QuaternionSystem) and not plan.kinds.model.is_built_in:
            _require_a_state_of_spins(psi, system, plan.config.measure)
        psi = with_more_states(psi, system.space, key, system.n_levels)
    psi = jax.jit(comm.broadcast)(psi)
    psi, notes = with_trusted_kernels(psi, comm.world, plan.algorithm.calls(psi))
    is_as_planned = (psi.ansatz.mode, psi.ansatz.layers) == (planned.mode, planned.layers)
    # A plan with an open question will be made anew anyway.
    if (notes or not is_as_planned) and plan.question is None:
        with comm.world.agreeing():
            plan = plan.for_ansatz(psi.state(0).ansatz)
    if plan.winner is not None:
        psi = plan.kinds.model.after_search(psi, plan.winner.state.psi.params)
    return dataclasses.replace(plan, psi=psi, notes=plan.notes + notes)


def _require_a_state_of_spins(psi: Wavefunction, system: QuaternionSystem, table: Measure) -> None:
    """Refuse a user's model whose energy, or whose basis amplitudes, would mean nothing."""
    found = symmetries_of(psi, system.space)
    if not found.is_odd:
        raise InputError(
            "model.factory: psi must change its sign with each quaternion, or its energy can "
            "fall below that of the spins."
        )
    on_basis = [name for name in table.observables or () if not kind_for(name, system)]
    wanted = ["system.n_states"] * (system.n_levels > 1) + sorted(
        {*on_basis, *(table.operators or ())}
    )
    if wanted and not found.reads_first_rows:
        raise InputError(f"model.factory: for {wanted[0]}, psi must be linear in each first row.")

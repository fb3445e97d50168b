"""How a new run improves on random parameters: by a search among starts, or by pre-training."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax

from vmc.algorithms.base import Algorithm, TrainState
from vmc.algorithms.descent import Descent
from vmc.algorithms.pretraining import OrbitalTarget, Pretraining
from vmc.algorithms.tournament import Tournament
from vmc.job.searches.contest import Contest
from vmc.kinds.models.base import AnyModel
from vmc.kinds.models.fermions import MeanFieldKind
from vmc.kinds.models.molecules import FermiNetKind
from vmc.kinds.models.pairs.kind import PairProductKind
from vmc.models.molecules.determinants import keeping_tails_short
from vmc.phase import Journal, carry_out
from vmc.policy import searches
from vmc.policy.base import Setting, is_worth_a_search
from vmc.policy.choosing import complete_sampler
from vmc.policy.molecules import pretraining_sampler
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Chains, Stream, random_key
from vmc.samplers.metropolis import Metropolis
from vmc.samplers.replicas import ReplicaExchange
from vmc.spaces.base import probe_states
from vmc.systems.molecules import hartree_fock, pyscf_input
from vmc.systems.spins.system import SpinSystem
from vmc.wavefunction.inspection import initial_variables
from vmc.wavefunction.psi import Params, Wavefunction

_FAR = "a start far from the mean field"
# At this acceptance, random walkers are nearly samples already.
_FLAT = 0.8
_MOST_PRINTED = 8


class Start(NamedTuple):
    """Where a new run stands before its first step."""

    algorithm: Algorithm
    model: AnyModel
    setting: Setting[Any]
    journal: Journal
    doubt: Callable[[str], None]
    """Tells the verdict of another start that a search could not rule out."""
    psi: Wavefunction
    walkers: SamplerState | None = None
    """If they are burnt in already."""

    @property
    def descent(self) -> Descent | None:
        """The algorithm, if it lowers a loss on samples of its own psi."""
        is_one = isinstance(self.algorithm, Descent) and self.algorithm.moves_its_chains
        return cast(Descent, self.algorithm) if is_one else None


def first_state(start: Start) -> TrainState:
    """Return the state before the first step. All ranks must call it."""
    algorithm, chains = start.algorithm, start.algorithm.chains
    if algorithm.moves_its_chains:
        params = start.model.initial(start.psi.params, start.setting, chains.seed)
        start = start._replace(psi=start.psi.replace(params=params))
    *_, psi, walkers = _improved(start.model, start)
    if isinstance(start.setting.system, SpinSystem) and algorithm.moves_its_chains:
        of_one, _ = chains.sampler.of_member(scattered := chains.scatter(), 0)
        has_flips = isinstance(of_one, Metropolis) and of_one.rule.n_flips is not None
        if has_flips and not isinstance(of_one, ReplicaExchange):
            # A new model is nearly flat, and the first steps would undo a long burn-in anyway.
            walkers = chains.burn_in(psi, scattered, flat_from=_FLAT)
    return algorithm.init(psi, walkers)


@functools.singledispatch
def _improved(kind: AnyModel, start: Start) -> Start:
    return start


@_improved.register
def _from_the_best_pairs(kind: PairProductKind, start: Start) -> Start:
    """Try each start for a while, unless a search for the sector has done so."""
    trials, run = searches.trials_for(kind, start.setting), start.setting.run
    if len(trials.starts) == 1 or not (start.descent and is_worth_a_search(run)):
        return start
    chains = start.algorithm.chains
    contest = Contest(trials, chains.seed, start.psi.ansatz.kernels, chains.comm, start.journal)
    found = contest.among_starts(searches.effort_for_pairs(run, trials))
    if rival := trials.rival_start(found):
        start.doubt(rival)
    return start._replace(psi=kind.after_search(start.psi, found.state.psi.params))


@_improved.register
def _from_the_best_mean_field(kind: MeanFieldKind, start: Start) -> Start:
    """Try each start for a while: training hardly changes the symmetry of a state."""
    setting, psi, first = start.setting, start.psi, start.psi.state(0)
    system, fields = setting.system, kind.starts(setting.system)
    if len(fields) == 1 or start.descent is None:
        return start
    search = start.descent.of_one_state()
    key, comm = random_key(search.chains.seed, Stream.PARAMETERS), search.chains.comm
    # A projection nests the model's own parameters.
    (path, like), *_ = (
        p for p in jax.tree.leaves_with_path(first.params) if p[0][-1].key == "orbitals"
    )

    def params_of(name: str) -> Params:
        if name == _FAR:
            module = kind.updated(init_scale=searches.FAR_SCALE).build(setting).module
            x = probe_states(system.space, 1)
            return jax.jit(lambda key: initial_variables(module, key, x)["params"])(key)
        n_determinants = len(like) if like.ndim == 3 else 1
        orbitals = fields[name].perturbed(key, n_determinants, kind.init_scale).reshape(like.shape)
        return jax.tree.map_with_path(lambda p, leaf: orbitals if p == path else leaf, first.params)

    def begun(name: str) -> TrainState:
        # Each rank has its own rounding in a degenerate shell.
        return search.init(first.replace(params=comm.broadcast(params_of(name))))

    names = [*fields, *([_FAR] if searches.can_start_far(kind, system) else [])]
    effort = searches.effort_for_mean_fields(setting.run, len(names))
    tournament = Tournament(search, first, names, begun, system.error_model)
    won = tournament.run(effort, start.journal, "starts").state
    if system.n_levels == 1:
        return start._replace(psi=won.psi, walkers=won.chains)
    # The penalty on their overlaps drives the higher states off the usual start's symmetry.
    params = jax.tree.map(lambda all_, lowest: all_.at[0].set(lowest), psi.params, won.psi.params)
    return start._replace(psi=psi.replace(params=params))


@_improved.register
def _pretrained(kind: FermiNetKind, start: Start) -> Start:
    """Fit the orbitals to those of Hartree-Fock, if the config asks for that."""
    if not kind.pretrain_steps:
        return start
    chains, setting, system = start.algorithm.chains, start.setting, start.setting.system
    with chains.comm.world.agreeing():
        pyscf_input.require_pyscf("model.pretrain_steps")
    start.journal.say("Solving Hartree-Fock.")
    field = hartree_fock.solved_by_one(system.space, chains.comm.world)
    energies = ", ".join(f"{energy:.5f}" for energy in field.energies[:_MOST_PRINTED])
    start.journal.say(f"Mean field: UHF/{field.basis}, converged and stable, at {energies}.")
    sampler = complete_sampler(pretraining_sampler(setting), setting)[1].build(system)
    target, limits = (
        OrbitalTarget(system.space, field.orbitals),
        keeping_tails_short(start.psi.params),
    )
    parts = Chains(sampler, chains.seed, chains.comm), target, limits
    fit = Pretraining(start.psi, *parts, kind.pretrain_steps, start.journal)
    return start._replace(psi=carry_out(fit, start.journal).psi)

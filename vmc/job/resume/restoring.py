"""From a train state to a checkpoint and back, with the checks that it belongs to the run."""

import dataclasses
import re
import tomllib

import jax
import numpy as np

from vmc.algorithms.base import TrainState
from vmc.algorithms.snapshot import HISTORY, state_arrays, with_stored
from vmc.config import paths
from vmc.config.reading import from_toml, to_toml
from vmc.config.schema import Config
from vmc.errors import InputError
from vmc.io.checkpoint import Checkpoint
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.job.plan.assembly import Plan
from vmc.job.resume.migrations import differences
from vmc.job.resume.origin import Origin, refusal, require_no_new_keys
from vmc.job.resume.probes import TOLERANCES, Probe
from vmc.job.searches import challenge
from vmc.job.searches.starts import Start
from vmc.parallel import devices
from vmc.policy.timetable import Timetable
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Stream, own_chains
from vmc.systems.steady_states.system import SEVERAL_STEADY_STATES, OpenSystem
from vmc.wavefunction.psi import Wavefunction

_BATCHES_FOR_A_CANDIDATE = 8
_OTHER_SIGNS = "Warning: that run had another sign rule, so psi's signs change."


def _source_of(config: Config) -> str:
    """Return the keys whose files define a system."""
    named = paths.named_paths({"system": config.system.model_dump()})
    return " or ".join(key for key, _ in named) or "system"


def _in_place_of(psi: Wavefunction, arrays: Arrays) -> dict[str, np.ndarray]:
    """Return NetKet's parameters under this model's names, with this model's own other state."""
    # Here, an nnx module's paths are dotted, and a projected model is nested.
    names = {
        re.sub("^psi/params/(model/)?", "psi/params/", name).replace(".", "/"): name
        for name in named_arrays(psi.params, "psi/params")
    }
    params = {names.get(k, k): v for k, v in arrays.items() if k.startswith("psi/params/")}
    return params | named_arrays(psi.model_state, "psi/model_state")


class Restorer:
    """Builds a run's first state, and describes its later ones.

    Where users' files define the system or the model, the config does not say what those are. So
    checkpoints also hold a digest of the system's file, and psi and H psi at a few walkers.
    """

    def __init__(self, plan: Plan, origin: Origin) -> None:
        if origin.source and origin.resumes:
            arrays = origin.source.checkpoint.arrays
            # Format 1 has only the first of them.
            timetable = Timetable(
                float(arrays["search_seconds"]), *arrays.get("measuring_seconds", ())
            )
            rival = arrays["rival"].tobytes().decode() if "rival" in arrays else plan.rival
            plan = dataclasses.replace(plan, rival=rival).on_timetable(timetable)
        self.plan, self.origin, self._probe = plan, origin, Probe(plan.system.operator)
        self._chains, self._ranks = plan.algorithm.chains, plan.context.comm.world
        self._digest = np.frombuffer(plan.context.inputs.digest, np.uint8)
        self._is_adopted = False
        self.notes: list[str] = []
        """What `first_state` has to tell."""

    def describe(self, whole: TrainState) -> Checkpoint:
        """Return the checkpoint of a state that has the chains of all ranks."""
        plan, system = self.plan, self.plan.system
        arrays = state_arrays(whole) | named_arrays(whole.psi.ansatz.sign_rule, "sign_rule")
        arrays["search_seconds"] = np.asarray(plan.timetable.preparation)
        arrays["measuring_seconds"] = np.asarray(plan.timetable[1:])
        arrays |= {"file_digest": self._digest, **plan.kinds.algorithm.fingerprint()}
        texts = {"rival": plan.rival, "operator_digest": system.digest}
        arrays |= {k: np.frombuffer(text.encode(), np.uint8) for k, text in texts.items() if text}
        if plan.setting.sources:
            walkers = np.reshape(whole.chains.walkers, (-1, system.space.size))
            # An operator takes the walkers of one system at a time.
            arrays |= self._probe.arrays(whole.psi, walkers[:: system.n_systems])
        given = to_toml(self.origin.given, given_only=True)
        return Checkpoint(arrays, to_toml(plan.config), given, device=devices.planned().name)

    def check(self) -> list[Wavefunction]:
        """Return the ways to start, if the source fits the run. All ranks must call it."""
        plan, source = self.plan, self.origin.source
        # A run that is stored must still open.
        if not self.origin.resumes and isinstance(plan.system, OpenSystem):
            with self._ranks.agreeing():
                if plan.system.is_unique is False:
                    raise InputError(SEVERAL_STEADY_STATES)
        if source is None:
            return [plan.psi]
        arrays = source.checkpoint.arrays
        self.notes += source.notes
        with self._ranks.agreeing():
            is_coded = plan.kinds.model.is_built_in and plan.system.unary_levels is not None
            if is_coded and source.path.suffix.lower() == ".mpack":
                raise InputError(
                    "run.init_from: NetKet's models see the values of these sites, and ours their "
                    "levels, so the parameters would mean another state. Give NetKet's model as "
                    "model.factory."
                )
            if source.checkpoint.is_from_a_script:
                arrays = _in_place_of(plan.psi, arrays)
            found = []
            if not self.origin.resumes:
                found = plan.kinds.model.adopted(plan.psi, arrays, plan.setting, plan.config.seed)
            self._is_adopted = bool(found)
            found = found or [self._stored_psi(arrays, source.path)]
            if self.origin.resumes:
                require_no_new_keys(self.origin, plan.config)
                precision = from_toml(source.checkpoint.config).run.precision
                self._require_same_physics(found[0], arrays, precision)
        if self.origin.resumes:
            asked = tomllib.loads(source.checkpoint.given)["system"]
            self.notes += differences(plan.config, asked, self._ranks)
            self.notes.append(f"Resuming from step {source.checkpoint.step}, in {source.path}.")
            self.notes += [
                f"{key} is now {'not set' if value is None else value}."
                for key, value in self.origin.changes.items()
            ]
        else:
            self.notes.append(f"Starting from the parameters in {source.path}.")
            if not (source.checkpoint.is_from_a_script or self._has_same_signs(arrays)):
                self.notes.append(_OTHER_SIGNS)
        return found

    def first_state(self) -> TrainState:
        """Return the state to go on from. All ranks must call it."""
        plan, source, psi = self.plan, self.origin.source, self._lowest(self.check(), "Starts")
        if source is None:
            return self._new_state()
        if source.checkpoint.is_from_a_script:
            return plan.algorithm.init(self._in_netkets_basis(psi))
        arrays, stored = source.checkpoint.arrays, from_toml(source.checkpoint.config)
        # The rows of an exact sum are the basis, not samples.
        reuses = stored.sampler.kind == plan.config.sampler.kind and "chains/walkers" in arrays
        reuses = reuses and not self._chains.sampler.is_exact
        if not self.origin.resumes:
            # The chains of a fit have not followed its psi.
            reuses = reuses and plan.config.run.reuse_walkers and not stored.algorithms
            reuses = reuses and self._ranks.from_root(lambda: self._suit_this_run(arrays))
            self.notes.append(f"Its walkers are {'reused' if reuses else 'not reused'}.")
        state = plan.algorithm.init(psi, self._stored_chains(psi, arrays) if reuses else None)
        if self.origin.resumes:
            return self._with_history(state, arrays)
        # A foundation model has written its parameters for this very system.
        is_challenged = self.origin.is_challenged and not self._is_adopted
        return self._or_a_new_start(state) if is_challenged else state

    def _new_state(self) -> TrainState:
        plan = self.plan
        parts = plan.algorithm, plan.kinds.model, plan.setting, plan.context.journal
        return plan.kinds.algorithm.first_state(Start(*parts, self._doubt, plan.psi))

    def _doubt(self, rival: str | None) -> None:
        self.plan = dataclasses.replace(self.plan, rival=rival or self.plan.rival)

    def _or_a_new_start(self, stored: TrainState) -> TrainState:
        winner = challenge.challenged(self.plan, stored, self._new_state)
        if winner.label == challenge.STORED:
            self.notes.append("A new start was tried beside them, and ended no lower.")
            self._doubt(winner.rival)
            return stored
        self.notes.append("A new start ended lower than those, so the run goes on from that.")
        return self.plan.algorithm.init(winner.state.psi, winner.state.chains)

    def _in_netkets_basis(self, psi: Wavefunction) -> Wavefunction:
        """A file does not say whether NetKet's Hamiltonian had a sign rule, but the energy does."""
        config = self.plan.config
        is_open = config.model.sign_rule is None and config.model.symmetry == "none"
        if psi.ansatz.sign_rule is None or not is_open:
            return psi
        unsigned = psi.with_ansatz(sign_rule=None)
        psi = self._lowest([psi, unsigned], "With the sign rule and without it")
        model = config.model.updated(sign_rule=psi is not unsigned)
        config = config.updated(model=model)
        self.plan = dataclasses.replace(self.plan, config=config, psi=psi)
        return psi

    def _lowest(self, candidates: list[Wavefunction], title: str) -> Wavefunction:
        """Return the candidate whose measured energy is the lowest."""
        if len(candidates) == 1:
            return candidates[0]
        chains, energies = self._chains, []
        for psi in candidates:
            walkers, total = chains.burn_in(psi, chains.scatter()), 0.0
            for index in range(_BATCHES_FOR_A_CANDIDATE):
                walkers, batch = chains.sample(psi, walkers, Stream.CANDIDATES, index)
                values = self.plan.measurements.energies(psi, batch)
                total += chains.real_statistics(values, batch.weights)[0].mean.real
            energies.append(total / _BATCHES_FOR_A_CANDIDATE)
        listed = ", ".join(f"{energy:.5g}" for energy in energies)
        self.notes.append(f"{title}: the lowest of the energies {listed} is kept.")
        return candidates[int(np.argmin(self._ranks.largest(*energies)))]

    def _stored_psi(self, arrays: Arrays, path: object) -> Wavefunction:
        if not self.origin.resumes:
            # The characters are this config's choice, and only stored beside the parameters.
            sector = self.plan.psi.model_state.get("sector")
            arrays = {**arrays, **named_arrays(sector, "psi/model_state/sector")}
        try:
            return filled_from(arrays, self.plan.psi, "psi")
        except InputError as error:
            if self.origin.resumes:
                raise refusal("model", f"has changed ({error})", self.plan.config.output) from None
            raise InputError(
                f"run.init_from: the parameters in {path} do not fit this model and system: "
                f"{error}. Use that run's [model], and as many sites."
            ) from None

    def _stored_chains(self, psi: Wavefunction, arrays: Arrays) -> SamplerState:
        chains = self._chains
        before = self._ranks.from_root(lambda: len(arrays["chains/walkers"]))
        now = chains.sampler.n_chains
        stored, is_whole = own_chains(arrays, chains)
        if now < before:
            self.notes.append(f"{now} of the {before} stored chains go on.")
        if now > before:
            self.notes.append(
                f"The {before} stored chains are copied to make {now}, and thermalised."
            )
        if now <= before and is_whole:
            return stored if self.origin.resumes and now == before else stored.worn_out()
        return chains.burn_in(psi, stored, 1 + int(arrays["step"]))

    def _with_history(self, state: TrainState, arrays: Arrays) -> TrainState:
        state = with_stored(state, arrays, (n for n in HISTORY if getattr(state, n) is not None))
        reason = "its kind has changed"
        if "optimizer.kind" not in self.origin.changes or not self.plan.algorithm.minimises:
            try:
                return with_stored(state, arrays, state.memory)
            except InputError as error:
                reason = str(error)
        self.notes.append(f"The optimiser starts without its stored memory: {reason}.")
        return state

    def _suit_this_run(self, arrays: Arrays) -> bool:
        """Return whether another run's walkers are samples of this psi, in this space."""
        walkers, space = arrays["chains/walkers"], self.plan.system.space
        shape = jax.eval_shape(self._chains.scatter).walkers.shape
        is_other_family = self.plan.system.n_systems > 1 and not self._has_same_file(arrays)
        if self.origin.changes or is_other_family or walkers.shape[1:] != shape[1:]:
            return False
        return bool(np.all(space.contains(jax.device_put(walkers.reshape(-1, space.size)))))

    def _has_same_file(self, arrays: Arrays) -> bool:
        return np.array_equal(arrays.get("file_digest", self._digest), self._digest)

    def _has_same_signs(self, arrays: Arrays) -> bool:
        signs = self.plan.psi.ansatz.sign_rule
        return bool(np.allclose(arrays.get("sign_rule", 1), 1 if signs is None else signs))

    def _require_same_physics(self, psi: Wavefunction, arrays: Arrays, precision: str) -> None:
        config = self.plan.config
        if not self._has_same_signs(arrays):
            raise refusal("system", "has another sign rule than it had", config.output)
        if not self._has_same_file(arrays):
            raise refusal(_source_of(config), "gives other values than it did", config.output)
        if key := self.plan.kinds.algorithm.changed_key(arrays):
            raise refusal(key, "gives other values than it did", config.output)
        tolerance = max(TOLERANCES[precision], TOLERANCES[config.run.precision])
        if changed := self._probe.changed(psi, arrays, tolerance):
            model = "model.factory" if config.model.has("factory") else "model"
            key = model if changed == "psi" else _source_of(config)
            raise refusal(key, "gives other values than it did", config.output)

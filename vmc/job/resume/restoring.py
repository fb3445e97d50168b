"""From a train state to a checkpoint and back, with the checks that it belongs to the run."""

import dataclasses
import re
from typing import Any

import jax
import numpy as np

from vmc.algorithms.descent import TrainState
from vmc.algorithms.driver import Budget
from vmc.algorithms.fitting import FitLoop
from vmc.config.inputs import Inputs
from vmc.config.reading import from_toml, to_toml
from vmc.errors import InputError
from vmc.io.checkpoint import Checkpoint
from vmc.io.trees import Arrays, filled_from, named_arrays
from vmc.job.plan.assembly import Plan
from vmc.job.resume.origin import Origin, refusal, require_no_new_keys
from vmc.objectives.examples import Examples
from vmc.parallel import devices
from vmc.samplers.base import SamplerState
from vmc.samplers.chains import Stream, own_chains
from vmc.wavefunction.psi import Wavefunction

_N_PROBES, _BATCHES_FOR_A_CANDIDATE = 32, 8
_TOLERANCES = {"double": 1e-8, "mixed": 1e-3}
_OTHER_SIGNS = "Warning: that run had another sign rule, so psi's signs change."


def _source_of(system: Any) -> str:
    """Return the keys whose files define a system."""
    files = {
        "system.factory": getattr(system, "factory", None),
        "system.file": getattr(system, "file", None),
        "system.lattice.file": getattr(getattr(system, "lattice", None), "file", None),
        "system.dissipation.factory": system.dissipation and system.dissipation.factory,
    }
    return " or ".join(key for key, file in files.items() if file) or "system"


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

    def __init__(self, plan: Plan, origin: Origin, inputs: Inputs) -> None:
        if origin.source and origin.resumes and plan.budget.seconds:
            # What the search for a sector took of `max_minutes` stays spent.
            searched = float(origin.source.checkpoint.arrays["search_seconds"])
            seconds = max(plan.budget.seconds - searched, plan.budget.seconds / 2)
            plan = dataclasses.replace(plan, budget=Budget(plan.budget.steps, seconds))
        if origin.source and origin.resumes and "rival" in origin.source.checkpoint.arrays:
            rival = origin.source.checkpoint.arrays["rival"].tobytes().decode()
            plan = dataclasses.replace(plan, rival=rival)
        self.plan, self.origin, self._runs_code = plan, origin, bool(inputs.sources)
        self._digest = np.frombuffer(inputs.digest, np.uint8)
        self.notes: list[str] = []
        """What `first_state` has to tell."""
        operator = plan.system.operator

        def probe(psi: Wavefunction, x: Any) -> tuple[Any, Any]:
            # Without kernels, so that a host can check a run for a card that it lacks.
            return psi.log_model(x), operator.local_values(psi.with_kernels("general"), x)

        self._probe = jax.jit(probe)

    def describe(self, whole: TrainState) -> Checkpoint:
        """Return the checkpoint of a state that has the chains of all ranks."""
        arrays = named_arrays(whole) | named_arrays(whole.psi.ansatz.sign_rule, "sign_rule")
        granted = 60 * (self.plan.config.run.max_minutes or 0)
        arrays["search_seconds"] = np.asarray(granted - (self.plan.budget.seconds or 0.0))
        arrays["file_digest"] = self._digest
        if rival := self.plan.rival:
            arrays["rival"] = np.frombuffer(rival.encode(), np.uint8)
        if digest := self.plan.system.digest:
            arrays["operator_digest"] = np.frombuffer(digest.encode(), np.uint8)
        if isinstance(loop := self.plan.loop, FitLoop):
            arrays |= named_arrays(loop.splits.first_rows._asdict(), "data")
        if self._runs_code:
            walkers = whole.chains.walkers.reshape(-1, self.plan.system.space.size)
            # An operator takes the walkers of one system at a time.
            walkers = walkers[:: self.plan.system.n_systems]
            x = walkers[np.arange(_N_PROBES) * len(walkers) // _N_PROBES]
            arrays |= named_arrays({"walkers": x, **self._values_at(whole.psi, x)}, "probe")
        given = to_toml(self.origin.given, given_only=True)
        return Checkpoint(arrays, to_toml(self.plan.config), given, device=devices.planned().name)

    def check(self) -> list[Wavefunction]:
        """Return the ways to start, if the source fits the run. All ranks must call it."""
        plan, source = self.plan, self.origin.source
        if not self.origin.resumes:
            with plan.loop.chains.comm.world.agreeing():
                plan.recipe.require_one_answer()
        if source is None:
            return [plan.psi]
        arrays = source.checkpoint.arrays
        self.notes += source.notes
        with plan.loop.chains.comm.world.agreeing():
            if source.checkpoint.is_from_netket:
                arrays = _in_place_of(plan.psi, arrays)
            found = (
                [] if self.origin.resumes else plan.recipe.adopted(plan.psi, arrays, plan.config)
            )
            found = found or [self._stored_psi(arrays, source.path)]
            if self.origin.resumes:
                require_no_new_keys(self.origin, plan.config)
                precision = from_toml(source.checkpoint.config).run.precision
                self._require_same_physics(found[0], arrays, precision)
        if self.origin.resumes:
            self.notes.append(f"Resuming from step {source.checkpoint.step}, in {source.path}.")
            self.notes += [
                f"{key} is now {'not set' if value is None else value}."
                for key, value in self.origin.changes.items()
            ]
        else:
            self.notes.append(f"Starting from the parameters in {source.path}.")
            if not (source.checkpoint.is_from_netket or self._has_same_signs(arrays)):
                self.notes.append(_OTHER_SIGNS)
        return found

    def first_state(self) -> TrainState:
        """Return the state to go on from. All ranks must call it."""
        plan, source, psi = self.plan, self.origin.source, self._lowest(self.check(), "Routes")
        if source is None:
            return plan.recipe.first_state(plan.loop, psi, plan.config)
        if source.checkpoint.is_from_netket:
            return plan.loop.init(self._in_netkets_basis(psi))
        arrays, stored = source.checkpoint.arrays, from_toml(source.checkpoint.config)
        # The rows of an exact sum are the basis, not samples.
        reuses = (
            stored.sampler.kind == plan.config.sampler.kind != "exact"
            and "chains/walkers" in arrays
        )
        if not self.origin.resumes:
            # The chains of a fit have not followed its psi.
            reuses = reuses and plan.config.run.reuse_walkers and stored.fit is None
            reuses = reuses and self._suit_this_run(arrays)
            self.notes.append(f"Its walkers are {'reused' if reuses else 'not reused'}.")
        state = plan.loop.init(psi, self._stored_chains(psi, arrays) if reuses else None)
        return self._with_history(state, arrays) if self.origin.resumes else state

    def _in_netkets_basis(self, psi: Wavefunction) -> Wavefunction:
        """A file does not say whether NetKet's Hamiltonian had a sign rule, but the energy does."""
        config = self.plan.config
        is_open = config.model.sign_rule is None and config.model.symmetry == "none"
        if psi.ansatz.sign_rule is None or not is_open:
            return psi
        unsigned = psi.replace(ansatz=dataclasses.replace(psi.ansatz, sign_rule=None))
        psi = self._lowest([psi, unsigned], "With the sign rule and without it")
        model = config.model.filled(sign_rule=psi is not unsigned)
        config = config.model_copy(update={"model": model})
        self.plan = dataclasses.replace(self.plan, config=config, psi=psi)
        return psi

    def _lowest(self, candidates: list[Wavefunction], title: str) -> Wavefunction:
        """Return the one whose measured energy is the lowest."""
        if len(candidates) == 1:
            return candidates[0]
        loop, energies = self.plan.loop, []
        for psi in candidates:
            walkers = loop.chains.burn_in(psi, loop.chains.scatter())
            total = 0.0
            for index in range(_BATCHES_FOR_A_CANDIDATE):
                walkers, batch = loop.chains.sample(psi, walkers, Stream.CANDIDATES, index)
                values = loop.chains.gather(loop.local_values(psi, batch), batch)
                total += loop.chains.real_statistics(*values)[0].mean.real
            energies.append(total / _BATCHES_FOR_A_CANDIDATE)
        listed = ", ".join(f"{energy:.5g}" for energy in energies)
        self.notes.append(f"{title}: the lowest of the energies {listed} is kept.")
        return candidates[int(np.argmin(loop.chains.comm.world.largest(*energies)))]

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
        chains = self.plan.loop.chains
        before, now = len(arrays["chains/walkers"]), chains.sampler.n_chains
        own, is_whole = own_chains(arrays, chains)
        if now < before:
            self.notes.append(f"{now} of the {before} stored chains go on.")
        if now > before:
            self.notes.append(
                f"The {before} stored chains are copied to make {now}, and thermalised."
            )
        if now <= before and is_whole:
            return own if self.origin.resumes and now == before else own.worn_out()
        return chains.burn_in(psi, own, 1 + int(arrays["step"]))

    def _with_history(self, state: TrainState, arrays: Arrays) -> TrainState:
        def stored(*names: str) -> dict[str, object]:
            return {name: filled_from(arrays, getattr(state, name), name) for name in names}

        state = state.replace(
            **stored("step", "seconds", "recovery", *["cursor"] * bool(state.cursor))
        )
        reason = "its kind has changed"
        if "optimizer.kind" not in self.origin.changes:
            try:
                return state.replace(**stored("preconditioner", "optimizer"))
            except InputError as error:
                reason = str(error)
        self.notes.append(f"The optimiser starts without its stored memory: {reason}.")
        return state

    def _suit_this_run(self, arrays: Arrays) -> bool:
        """Return whether another run's walkers are samples of this psi, in this space."""
        walkers, space = arrays["chains/walkers"], self.plan.system.space
        shape = jax.eval_shape(self.plan.loop.chains.scatter).walkers.shape
        is_other_family = self.plan.system.n_systems > 1 and not self._has_same_file(arrays)
        if self.origin.changes or is_other_family or walkers.shape[1:] != shape[1:]:
            return False
        return bool(np.all(space.contains(jax.device_put(walkers.reshape(-1, space.size)))))

    def _has_same_file(self, arrays: Arrays) -> bool:
        return np.array_equal(arrays.get("file_digest", self._digest), self._digest)

    def _has_same_signs(self, arrays: Arrays) -> bool:
        own = self.plan.psi.ansatz.sign_rule
        return bool(np.allclose(arrays.get("sign_rule", 1), 1 if own is None else own))

    def _require_same_physics(self, psi: Wavefunction, arrays: Arrays, precision: str) -> None:
        config = self.plan.config
        if not self._has_same_signs(arrays):
            raise refusal("system", "has another sign rule than it had", config.output)
        if not self._has_same_file(arrays):
            raise refusal(
                _source_of(config.system), "gives other values than it did", config.output
            )
        if isinstance(loop := self.plan.loop, FitLoop):
            now = loop.splits.first_rows
            then = Examples(*(arrays[f"data/{name}"] for name in now._fields))
            if not now.starts_like(then):
                raise refusal("fit.data", "holds other rows than it did", config.output)
        if "probe/walkers" not in arrays:
            return
        tolerance = max(_TOLERANCES[precision], _TOLERANCES[config.run.precision])
        keys = {
            "psi": "model.factory" if config.model.factory else "model",
            "h_psi": _source_of(config.system),
        }
        for name, values in self._values_at(psi, arrays["probe/walkers"]).items():
            stored = arrays[f"probe/{name}"]
            if np.abs(values - stored).max() > tolerance * np.abs(stored).max():
                raise refusal(keys[name], "gives other values than it did", config.output)

    def _values_at(self, psi: Wavefunction, x: Any) -> dict[str, np.ndarray]:
        # Unlike logarithms and ratios, these are not ruled by rounding near a node.
        log_psi, local_energies = jax.device_get(self._probe(psi.state(0), x))
        with np.errstate(all="ignore"):
            amplitudes = np.exp(log_psi - log_psi.real.max())
            values = {"psi": amplitudes, "h_psi": amplitudes * local_energies}
        return {name: np.where(np.isfinite(each), each, 0) for name, each in values.items()}

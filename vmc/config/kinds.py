"""Every kind that a config can name, and where its table stands. Each is imported on demand.

To build one in, write its file, and add its line here. docs/extending.md lists the contracts.
"""

import pkgutil
from collections.abc import Iterator
from typing import Any


class Registry:
    """The kinds of one table, from lines of the form "name module:class".

    A name may stand on several lines, for classes that suit different systems.
    """

    def __init__(self, *lines: str) -> None:
        self._homes = [line.split() for line in lines]

    @property
    def names(self) -> list[str]:
        """Each name once, without importing anything."""
        return [*dict.fromkeys(name for name, _ in self._homes)]

    def tables(self, name: str | None = None) -> Iterator[Any]:
        """Import and yield the tables of one name, or of all."""
        return (pkgutil.resolve_name(home) for key, home in self._homes if name in (None, key))


SYSTEMS = Registry(
    "heisenberg vmc.kinds.systems.spins:HeisenbergKind",
    "ising vmc.kinds.systems.spins:IsingKind",
    "rydberg vmc.kinds.systems.spins:RydbergKind",
    "bose_hubbard vmc.kinds.systems.spins:BoseHubbardKind",
    "terms vmc.kinds.systems.terms:TermsKind",
    "couplings vmc.kinds.systems.couplings:CouplingsKind",
    "hubbard vmc.kinds.systems.fermions:HubbardKind",
    "tv vmc.kinds.systems.fermions:SpinlessKind",
    "tj vmc.kinds.systems.fermions:TJKind",
    "fcidump vmc.kinds.systems.fermions:FcidumpKind",
    "molecule vmc.kinds.systems.molecules:MoleculeKind",
    "python vmc.kinds.systems.python:PythonSystemKind",
)
MODELS = Registry(
    "rbm vmc.kinds.models.shallow:RBMKind",
    "jastrow vmc.kinds.models.shallow:JastrowKind",
    "rbm_symm vmc.kinds.models.shallow:SymmetricRBMKind",
    "cnn vmc.kinds.models.networks:CNNKind",
    "vit vmc.kinds.models.networks:ViTKind",
    "resnet vmc.kinds.models.networks:ResNetKind",
    "tree vmc.kinds.models.trees:TreeKind",
    "density_rbm vmc.kinds.models.steady_states:DensityRBMKind",
    "jastrow vmc.kinds.models.fermions:SlaterJastrowKind",
    "backflow vmc.kinds.models.fermions:BackflowKind",
    "dense_backflow vmc.kinds.models.fermions:DenseBackflowKind",
    "dense_backflow vmc.kinds.models.fermions:SpinOrbitalBackflowKind",
    "pair_product vmc.kinds.models.pairs.kind:PairProductKind",
    "pair_backflow vmc.kinds.models.pairs.backflow:PairBackflowKind",
    "amplitudes vmc.kinds.models.amplitudes:AmplitudesKind",
    "ferminet vmc.kinds.models.molecules:FermiNetKind",
    "psiformer vmc.kinds.models.molecules:PsiformerKind",
    "python vmc.kinds.models.python:PythonModelKind",
)
SAMPLERS = Registry(
    "metropolis vmc.kinds.samplers:MetropolisKind", "exact vmc.kinds.samplers:ExactKind"
)
OPTIMIZERS = Registry(
    "sr vmc.kinds.optimizers:SRKind",
    "march vmc.kinds.optimizers:MarchKind",
    "kfac vmc.kinds.optimizers:KFACKind",
    "adam vmc.kinds.optimizers:AdamKind",
    "sgd vmc.kinds.optimizers:SGDKind",
    "gauss_newton vmc.kinds.optimizers:GaussNewtonKind",
)
OBSERVABLES = Registry(
    "magnetization vmc.kinds.observables:MEAN_SPIN",
    "magnetization vmc.kinds.observables:MAGNETIZATION",
    "correlations vmc.kinds.observables:OF_SPINS",
    "structure_factor vmc.kinds.observables:OF_SPINS",
    "structure_factor_zz vmc.kinds.observables:OF_SPINS",
    "structure_factor_xy vmc.kinds.observables:OF_SPINS",
    "binder vmc.kinds.observables:OF_SPINS",
    "correlation_ratio vmc.kinds.observables:OF_SPINS",
    "dimer_correlations vmc.kinds.observables:OF_DIMERS",
    "renyi2 vmc.kinds.observables:RENYI2",
    "fidelity vmc.kinds.observables:FIDELITY",
    "v_score vmc.kinds.observables:V_SCORE",
    "lanczos vmc.kinds.observables:LANCZOS",
    "density vmc.kinds.observables:OCCUPATIONS",
    "density vmc.kinds.observables:DENSITY",
    "density_correlations vmc.kinds.observables:OF_DENSITIES",
    "connected_density_correlations vmc.kinds.observables:OF_DENSITIES",
    "density_structure_factor vmc.kinds.observables:OF_DENSITIES",
    "one_body vmc.kinds.observables:OF_HOPS",
    "one_body vmc.kinds.observables:DENSITY_MATRIX",
    "momentum_distribution vmc.kinds.observables:OF_HOPS",
    "pairing vmc.kinds.observables:OF_SINGLETS",
    "pairing_by_distance vmc.kinds.observables:OF_SINGLETS",
    "order vmc.kinds.observables:ORDER",
    "energy_parts vmc.kinds.observables:ENERGY_PARTS",
    "energy_parts vmc.kinds.observables:ENERGY_CHANNELS",
    "spin_squared vmc.kinds.observables:SPIN_SQUARED",
    "spin_squared vmc.kinds.observables:OF_SPINS",
    "dipole vmc.kinds.observables:DIPOLE",
    "forces vmc.kinds.observables:FORCES",
    "local_spins vmc.kinds.observables:LOCAL_SPINS",
)
ALGORITHMS = Registry(
    "fit vmc.job.plan.fitting:FitKind", "evolve vmc.job.plan.evolving.kind:EvolveKind"
)
"""A config picks one by a table of its name. Without any, it minimises the system's own loss."""

FOLLOW_UPS = Registry(
    "spectrum vmc.job.plan.spectra:SpectrumKind", "projector vmc.job.plan.projecting:ProjectorKind"
)
"""Phases after training. A config asks for each by a table of its name."""

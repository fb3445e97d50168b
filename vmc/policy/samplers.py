"""The counts of Markov chains, where a physics has left them open."""

from vmc.config.schema import Sampler
from vmc.policy.base import Setting
from vmc.samplers.metropolis import default_burn_in, default_sweep_size
from vmc.systems.base import System

_USUAL_SAMPLES = 512
# A family's step takes so many, so that its cost does not grow with the family.
_MOST_SYSTEMS_IN_A_STEP = 8
_MOST_REUSES = 10


def of_chains(given: Sampler, setting: Setting[System]) -> Sampler:
    """Fill in the counts, and round `n_samples` up to whole chains."""
    system, device, size = setting.system, setting.device, setting.system.space.size
    if system.n_systems > 1:
        n_active = given.get("n_systems", min(system.n_systems, _MOST_SYSTEMS_IN_A_STEP))
        # Walkers that have waited for some steps lag behind psi.
        given = given.filled(n_systems=n_active, n_discard=2 * (n_active < system.n_systems))
    n_samples = given.get("n_samples", device.n_samples(_USUAL_SAMPLES))
    sweep_size = given.get("sweep_size", default_sweep_size(size))
    # The largest count that divides the samples, unless that is far too few.
    most = max(min(device.most_chains, n_samples), n_samples // 16)
    divisors = (n for n in range(most, most // 4, -1) if n_samples % n == 0)
    n_chains = given.get("n_chains", 0) or next(divisors, most)
    return given.updated(n_samples=-(-n_samples // n_chains) * n_chains).filled(
        n_chains=n_chains,
        sweep_size=sweep_size,
        n_discard=0,
        n_burn_in=default_burn_in(size, sweep_size),
        power=2.0,
        max_reuses=_MOST_REUSES if given.get("reuse_ess", 0) else None,
    )

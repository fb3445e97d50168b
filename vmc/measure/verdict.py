"""Reasons not to trust a result."""

from vmc.estimation import Measurement

# Many short chains in equilibrium reach 1.1 from autocorrelation alone, which the error covers.
_LARGEST_R_HAT = 1.2
_FEWEST_MOVES_PER_SAMPLE = 0.02


def sampling_warnings(measurement: Measurement, sweep_size: int) -> list[str]:
    """Return a warning, with its cure, if Markov chains did not move or do not agree."""
    if measurement.acceptance * sweep_size < _FEWEST_MOVES_PER_SAMPLE:
        return [
            f"The chains are frozen: they accept {measurement.acceptance:.2%} of their moves. "
            "The state may have collapsed onto a few configurations, and then the energy and its "
            "error are wrong. Lower optimizer.learning_rate, or raise optimizer.diag_shift."
        ]
    # An eigenstate's local energies differ by rounding alone, which need not be mixed.
    r_hats = [s.r_hat for s in measurement.members if s.variance > 1e-20 * abs(s.mean) ** 2]
    if any(r_hat > _LARGEST_R_HAT for r_hat in r_hats):
        return [
            f"The chains have not mixed (R-hat = {max(r_hats):.2f}), so the energy may be off by "
            "more than its error. Raise sampler.sweep_size or measure.n_samples."
        ]
    return []

"""From `run.precision` to the one that a run takes."""

from vmc.kinds.models.base import AnyModel
from vmc.parallel import devices
from vmc.wavefunction.precision import Precision
from vmc.wavefunction.psi import Wavefunction


def of_results(wanted: str, model: AnyModel, lowers_its_loss: bool) -> Precision:
    """Return the precision of all that is measured, and of derivatives. It is never half."""
    if wanted != "auto":
        return "double" if wanted == "double" else "mixed"
    # An evolution and a fit build on small differences, and a CPU would gain little.
    gains = devices.planned().is_gpu and lowers_its_loss
    return "mixed" if gains and model.gains_from_float32 else "double"


def of_training(
    wanted: str, psi: Wavefunction, model: AnyModel, is_one_sampled_energy: bool
) -> Precision:
    """Return the precision in which steps begin to sample, and to take their local energies.

    Half precision needs one sampled energy, against whose variance its noise is held.
    """
    if psi.ansatz.precision == "double" or not (model.has_half_precision and is_one_sampled_energy):
        return psi.ansatz.precision
    # Without the fused kernel, half precision is no faster.
    is_wanted = wanted == "half" or (wanted == "auto" and psi.kernels_for_flips == "cuda")
    return "half" if is_wanted else "mixed"


def rounds_derivatives(trained_in: Precision) -> bool:
    """Return whether SR may hold derivatives in float16. That moves its step by about 1%."""
    return trained_in == "half" or (trained_in == "mixed" and devices.planned().is_gpu)

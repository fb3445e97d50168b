"""The parameters in NetKet's .mpack files."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import numpy as np
import tomli_w

from vmc.errors import InputError
from vmc.io.checkpoint import Checkpoint, Found, read_bytes
from vmc.io.text import Json
from vmc.parallel.communicator import PyTree
from vmc.parallel.world import World


def parameter_arrays(params: PyTree, prefix: str = "psi/params") -> dict[str, np.ndarray]:
    """Return nested parameters under the names that they have in a checkpoint."""
    if not isinstance(params, Mapping):
        return {prefix: np.asarray(params)}
    arrays: dict[str, np.ndarray] = {}
    for key, value in params.items():
        arrays |= parameter_arrays(value, f"{prefix}/{quote(str(key), safe='')}")
    return arrays


def model_table(arrays: Mapping[str, np.ndarray]) -> str:
    """Return the `[model]` that parameters laid out like an RBM's or a Jastrow state's imply."""
    params = {k.removeprefix("psi/params/"): v for k, v in arrays.items() if k.startswith("psi/")}
    model: dict[str, Json]
    if params.keys() in ({"Dense/kernel"}, {"Dense/kernel", "Dense/bias", "visible_bias"}):
        n_sites, n_units = params["Dense/kernel"].shape[0], params["Dense/kernel"].shape[-1]
        # Rounding must not lose the last unit.
        alpha = n_units / n_sites + (1e-9 if n_units % n_sites else 0)
        model = {"kind": "rbm", "alpha": alpha, "bias": len(params) > 1}
    elif params.keys() == {"kernel"} and params["kernel"].ndim == 1:
        model = {"kind": "jastrow"}
    else:
        return ""
    dtype = "complex" if any(map(np.iscomplexobj, params.values())) else "real"
    return tomli_w.dumps({"model": model | {"dtype": dtype, "symmetry": "none"}})


def read_mpack(path: Path, ranks: World) -> Found:
    """Read what a logger, a state or a driver stored, on rank 0 for all ranks."""
    from flax.serialization import msgpack_restore

    data = read_bytes(path, ranks)
    try:
        tree = msgpack_restore(data)
        for wrapper in ("state", "variables"):
            tree = tree if "params" in tree else tree.get(wrapper, tree)
        arrays = parameter_arrays(tree["params"])
        is_finite = all(np.isfinite(values).all() for values in arrays.values())
        table = model_table(arrays)
    except Exception:  # What msgpack and NumPy raise for foreign bytes is not documented.
        raise InputError(
            f"{path} is damaged, or holds no parameters from a NetKet logger, state or driver."
        ) from None
    if not is_finite:
        raise InputError(f"{path} holds parameters that are not finite. Use an earlier file.")
    return Found(Checkpoint(arrays | {"step": np.asarray(0)}, table, given=""), path, [])

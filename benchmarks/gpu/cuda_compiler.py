"""Compiles for an H100 on a host that has no card, and no driver."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from vmc.parallel.devices import XLA_FLAGS_FOR_GPUS

_FOLDER = Path(sys.prefix) / "cuda-compiler"
_INSTALLER = Path(__file__).parents[2] / "scripts" / "install_cuda_compiler.sh"

# The card's published figures, as XLA's GpuTargetConfigProto.
_H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 84942979072
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""


def toolkit() -> Path:
    """Make XLA's plugin and NVRTC importable, and return the folder that holds `bin/ptxas`.

    An environment that was installed for GPUs has its own. Any other fetches them once.
    """
    has_plugin = any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))
    if not (has_plugin and importlib.util.find_spec("cuda")):
        if not (_FOLDER / ".installed").exists():
            print(f"Fetching the compiler for GPUs into {_FOLDER}.", file=sys.stderr)
            subprocess.run([_INSTALLER, sys.executable, _FOLDER], check=True, stdout=sys.stderr)
        sys.path.append(str(_FOLDER))
        os.environ["CUDA_PATH"] = os.environ["CUDA_HOME"] = str(_FOLDER / "nvidia" / "cu13")
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    found = [ptxas.parents[1] for folder in folders for ptxas in Path(folder).glob("*/bin/ptxas")]
    return found[0] if found else Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


def prepare_xla() -> None:
    """Set XLA up to compile for a card, and to compute on the CPU. Call it before JAX starts."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    # Planning computes little, and on two threads jaxlib's batched LU calls can block each other.
    os.environ["PJRT_NPROC"] = "1"
    # The figures must be those of a user's job, whatever this shell has set.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={toolkit()} {XLA_FLAGS_FOR_GPUS}"
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "0"
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"


def compile_for_h100(function: Any, *arguments: Any) -> Any:
    """Return JAX's compiled function, for arguments that may be mere shapes."""
    import jax
    from jax.experimental import topologies

    card = topologies.get_topology_desc("", "cuda", target_config=_H100, topology="1x1x1").devices[
        0
    ]
    on_card = jax.sharding.SingleDeviceSharding(card)
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(
            leaf.shape, leaf.dtype, sharding=on_card, weak_type=leaf.weak_type
        ),
        jax.eval_shape(lambda *arguments: arguments, *arguments),
    )
    # NetKet, once imported, ties every program to the devices that are present.
    with jax.set_mesh(None):
        return jax.jit(function).lower(*shapes).compile()

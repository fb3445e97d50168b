"""Prints what each rank plans for, where the arguments are the ranks' cards in GiB, or `none`.

A card of 30 GiB is older than Ampere.
"""

import sys

import jax

import vmc
from vmc.parallel import devices
from vmc.parallel.world import world

size = sys.argv[1 + world().rank]
card = (
    None
    if size == "none"
    else (float(size) * 2**30, f"card of {size}", 7.5 if size == "30" else 9.0)
)
devices._start_jax = lambda wanted, share: card
try:
    device = devices.take_device()
except vmc.InputError as error:
    print(error, flush=True)
else:
    settings = jax.config.jax_default_matmul_precision, device.has_tensor_cores
    print(f"{device.name}; {device.memory / 2**30}; {settings}", flush=True)

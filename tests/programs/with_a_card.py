"""`python -m vmc.run`, on a host that seems to have the device file of a GPU."""

import runpy

from vmc.parallel import cards

cards.device_files = lambda: ["nvidia0"]
runpy.run_module("vmc.run", run_name="__main__")

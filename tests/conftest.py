import os

from hypothesis import settings

# The tests run side by side, and start ranks of their own.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Nearly all their time goes into compiling small programs that run once.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

import vmc

vmc.start()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

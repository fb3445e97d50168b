"""NetKet's own scripts and drivers on the ranks of an MPI job.

Importing this joins the job. Import it before NetKet, so that each rank can pick its GPU.
"""

from vmc.job.entry import start

start()

from vmc.netket.adoption import install  # noqa: E402
from vmc.netket.checkpoints import Checkpoint  # noqa: E402
from vmc.netket.export import to_netket  # noqa: E402
from vmc.netket.preconditioners import KFAC, SR  # noqa: E402
from vmc.netket.qgt import (  # noqa: E402
    QGTAuto,
    QGTJacobianDense,
    QGTJacobianPyTree,
    QGTOnTheFly,
    QGTSampleSpace,
)
from vmc.netket.runner import run  # noqa: E402
from vmc.netket.states import MCMixedState, MCState, adopt  # noqa: E402

install()

__all__ = [
    "KFAC",
    "SR",
    "Checkpoint",
    "MCMixedState",
    "MCState",
    "QGTAuto",
    "QGTJacobianDense",
    "QGTJacobianPyTree",
    "QGTOnTheFly",
    "QGTSampleSpace",
    "adopt",
    "run",
    "to_netket",
]

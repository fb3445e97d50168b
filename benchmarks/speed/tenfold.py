"""How a step's time and memory grow at ten times the samples, the sites or the parameters."""

import json
import statistics
import sys
from typing import Any

from benchmarks.harness import on_one_core
from benchmarks.speed.cases import Case
from benchmarks.speed.worker import WARM_UP_STEPS, peak_mib, time_vmc


def _config(n_sites: int, n_samples: int, optimizer: str = "sr", **model: Any) -> dict[str, Any]:
    return {
        "system": {"kind": "heisenberg", "lattice": {"kind": "chain", "size": n_sites}},
        "model": {"kind": "rbm", "symmetry": "none"} | model,
        "sampler": {"n_samples": n_samples, "n_chains": 256, "n_burn_in": 1},
        "optimizer": {"kind": optimizer},
    }


# The images of a projected model would grow with the sites too, so there is none.
# A title, the growth of the arithmetic, and the two configs. With sites, the proposals and the
# bonds grow too.
PAIRS = [
    ("Samples: RBM, SR by parameters", "10", [_config(20, n, alpha=1) for n in (4096, 40960)]),
    ("Samples: RBM, 1 to 10 blocks", "10", [_config(100, n, alpha=4) for n in (512, 5120)]),
    ("Samples: RBM, 4 to 40 blocks", "10", [_config(100, n, alpha=4) for n in (2048, 20480)]),
    ("Parameters: RBM, SR", "10", [_config(100, 1024, alpha=alpha) for alpha in (4, 40)]),
    ("Sites: RBM as wide, SR", "100", [_config(n, 1024, alpha=1) for n in (100, 1000)]),
    ("Sites: CNN, SR", "10", [_config(n, 256, kind="cnn", depth=2) for n in (100, 1000)]),
]


def main() -> None:
    """Print a Markdown table."""
    print("| Ten times the | Arithmetic | Step (s) | Growth | Peak MiB |\n|---|" + "---:|" * 4)
    for title, expected, configs in PAIRS:
        small, large = (
            on_one_core("benchmarks.speed.tenfold", json.dumps(c)) or sys.exit(1) for c in configs
        )
        steps = f"{small['step']:.3f} → {large['step']:.3f} | {large['step'] / small['step']:.1f}"
        print(
            f"| {title} | {expected} | {steps} | {small['peak']:.0f} → {large['peak']:.0f} |",
            flush=True,
        )


if __name__ == "__main__" and sys.argv[1:]:
    rows = time_vmc(Case("", json.loads(sys.argv[1]), tuple, {"": []}, 2), "")[WARM_UP_STEPS:]
    print(
        json.dumps({"step": statistics.median(r["step_seconds"] for r in rows), "peak": peak_mib()})
    )
elif __name__ == "__main__":
    main()

"""The energy that the solve by blocks reaches, beside the whole solve and one block alone."""

import argparse
import tempfile

from benchmarks.references import on_lattice

BLOCK_SIZE, N_BLOCKS = 64, 8
_LITHIUM_HYDRIDE = {"atoms": [["Li", 0, 0, 0], ["H", 0, 0, 3.015]], "unit": "bohr"}
# Each with its steps.
CASES = {
    "cnn": (
        {
            "system": on_lattice("heisenberg", "square", [4, 4], j=[1, 0.5]),
            "model": {"kind": "cnn", "momentum": [0, 0], "spin_flip": 0},
        },
        200,
    ),
    "hubbard": (
        {
            "system": on_lattice("hubbard", "square", [4, 4], u=8, n_up=5, n_down=5),
            "model": {"kind": "pair_product", "symmetry": "none", "start": "orbitals_1"},
        },
        200,
    ),
    "molecule": ({"system": {"kind": "molecule"} | _LITHIUM_HYDRIDE}, 200),
}
# The samples of a step, and those of a block.
WAYS = {
    "whole": (N_BLOCKS * BLOCK_SIZE, 0),
    "blocks": (N_BLOCKS * BLOCK_SIZE, BLOCK_SIZE),
    "one block": (BLOCK_SIZE, 0),
}


def energy(case: str, way: str, seed: int) -> str:
    """Train, measure, and return the energy with its error."""
    import vmc
    from vmc.stats import format_with_error

    (config, steps), (n_samples, block_size) = CASES[case], WAYS[way]
    tables = {
        "seed": seed,
        "sampler": {"n_samples": n_samples, "n_chains": n_samples // 2},
        "optimizer": {"block_size": block_size},
        "run": {"steps": steps},
        "measure": {"n_samples": 2**15, "observables": []},
    }
    with tempfile.TemporaryDirectory() as folder:
        found = vmc.solve(config | tables | {"output": folder}).energy
    return format_with_error(found.mean, found.error)


def main() -> None:
    """Print the runs' logs, and then a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = [[case, *(energy(case, way, options.seed) for way in WAYS)] for case in options.cases]
    print(f"\n| Case | {' | '.join(WAYS)} |\n|---|" + "---:|" * len(WAYS))
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()

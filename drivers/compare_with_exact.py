"""Print the energy of a small Heisenberg run beside NetKet's exact diagonalisation.

Usage: python drivers/compare_with_exact.py RUN_DIR
"""

import json
import sys
import tomllib
from pathlib import Path

import netket as nk

run = Path(sys.argv[1])
system = tomllib.loads((run / "config.toml").read_text())["system"]
energy = json.loads((run / "result.json").read_text())["energy"]
lattice, j = system["lattice"], system["j"]
if system["kind"] != "heisenberg" or lattice["kind"] not in ("chain", "square", "cubic"):
    sys.exit("This script knows the Heisenberg model on chains, squares and cubes.")

graph = nk.graph.Grid(lattice["size"], pbc=lattice["periodic"], max_neighbor_order=len(j))
hilbert = nk.hilbert.Spin(
    0.5, graph.n_nodes, total_sz=system.get("total_sz", graph.n_nodes % 2 / 2)
)
exact = nk.exact.lanczos_ed(
    nk.operator.Heisenberg(hilbert, graph, J=j, sign_rule=[False] * len(j))
)[0]

print(f"VMC:   {energy['mean']:.5f} +- {energy['error']:.5f}")
print(f"Exact: {exact:.5f}  (relative error {abs(energy['mean'] / exact - 1):.1e})")

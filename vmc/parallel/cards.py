"""Which GPUs a rank sees, and which of them each rank of a host takes."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

_OF_CUDA, _OF_JAX = "CUDA_VISIBLE_DEVICES", "JAX_CUDA_VISIBLE_DEVICES"


def device_files() -> list[str]:
    """Return the cards that this process may open. A cgroup leaves the others in sight."""
    files = (file for file in Path("/dev").glob("nvidia[0-9]*") if os.access(file, os.R_OK))
    return sorted((file.name for file in files), key=lambda name: (len(name), name))


def visible(environment: Mapping[str, str], files: Sequence[str]) -> list[str]:
    """Name the cards in CUDA's order, alike for all ranks of a host. An empty name is barred.

    Where a scheduler confines each rank to a card of its own, all ranks call theirs 0.
    """
    names = list(files)
    if _OF_CUDA in environment and files:
        names = []
        for entry in _entries(environment[_OF_CUDA]):
            if not (entry.isdigit() or entry.startswith(("GPU-", "MIG-"))):
                break  # CUDA reads no further than an entry such as -1, or SLURM's NoDevFiles.
            has_a_file = entry.isdigit() and int(entry) < len(files)
            names.append(files[int(entry)] if has_a_file else entry)
    # JAX does not read this one from the environment, but whoever sets it means it.
    allowed = _entries(environment.get(_OF_JAX, "all"))
    return [name * (str(k) in allowed or allowed == ["all"]) for k, name in enumerate(names)]


def taken(seen: Sequence[Sequence[str]]) -> list[int | None]:
    """Return for each rank of a host the place of its card among those that it sees.

    Ranks with fewer choices go first, and each takes the least used. So a binding is kept, and
    ranks that see the same cards take them in the order of their ranks.
    """
    n_users, places = Counter[str](), dict[int, int | None]()
    n_suitors = Counter(name for names in seen for name in names)
    for rank in sorted(range(len(seen)), key=lambda rank: sum(map(bool, seen[rank]))):
        choices = [(n_users[name], n_suitors[name], k) for k, name in enumerate(seen[rank]) if name]
        places[rank] = place = min(choices)[-1] if choices else None
        n_suitors.subtract(seen[rank])
        if place is not None:
            n_users[seen[rank][place]] += 1
    return [places[rank] for rank in range(len(seen))]


def confined_to(place: int, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment of a process that sees only one of this one's cards."""
    entry = _entries(environment[_OF_CUDA])[place] if _OF_CUDA in environment else str(place)
    kept = {name: value for name, value in environment.items() if name != _OF_JAX}
    return kept | {_OF_CUDA: entry}


def _entries(variable: str) -> list[str]:
    return [entry.strip() for entry in variable.split(",")]

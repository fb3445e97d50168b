"""Whether the lowest pole of each momentum can be trusted."""

from collections.abc import Iterator, Sequence

from vmc.io.text import Json

TOLERANCE = 0.01
"""A lowest pole counts as converged within this share of its size."""
# Of a local excitation: the least size of a pole, which for an added particle may well be 0.
_LEAST_SIZE = 0.1
_LOST_WEIGHT = 0.02
_MOST_NAMED = 4

Entry = dict[str, Json]


def size_of(entry: Entry, energy_scale: float) -> float:
    """Return what the error and the move of a momentum's lowest pole are compared with."""
    return max(abs(entry["poles"]["mean"][0]), _LEAST_SIZE * energy_scale)


def faults(
    entry: Entry, energy_scale: float, distance: float, keeps_the_sector: bool
) -> Iterator[str]:
    """Yield the key of each of `_WARNINGS` that holds for a momentum.

    Args:
        distance: How far the trained state's energy likely lies above the exact one.
    """
    rules = entry["sum_rules"]
    if not entry["poles"]["mean"]:
        yield from ["lost"] * (rules["weight"]["mean"] > _LOST_WEIGHT * entry["usual_weight"])
        return
    pole, error = entry["poles"]["mean"][0], entry["poles"]["error"][0]
    tolerance = TOLERANCE * size_of(entry, energy_scale)
    if not error <= tolerance:
        yield "noisy"
    # A rich basis also mends the errors of psi itself, which the energy of psi still has.
    if distance > tolerance:
        yield "untrained"
    if abs(entry["moved"]["mean"]) - 2 * entry["moved"]["error"] > tolerance:
        yield "moving"
    if rules["weight_of_the_poles"] < (1 - _LOST_WEIGHT) * rules["weight"]["mean"]:
        yield "lost"
    if keeps_the_sector and pole + 3 * error < -tolerance:
        yield "below"


_WARNINGS = {
    "below": (
        "At {}, a pole lies below the trained state, which is therefore not the ground state."
    ),
    "moving": (
        "The basis has not resolved the lowest pole at {}: that moved by over 1% when the basis "
        "last grew, so it is only an upper bound. Raise spectrum.max_minutes."
    ),
    "unproven": (
        "The basis has not resolved the lowest pole at {}: the time allowed no exchanges, without "
        "which a pole stays a few percent too high. Raise spectrum.max_minutes, or set "
        "spectrum.exchanges."
    ),
    "untrained": (
        "The lowest pole at {} may be over 1% too low, since it counts from the energy of the "
        "trained state, which is likely that much too high. Train for longer, or a larger model."
    ),
    "noisy": "The lowest pole at {} has an error of over 1%. Raise spectrum.max_minutes.",
    "lost": (
        "At {}, over 2% of the weight lies in poles that cannot be told from noise. Raise "
        "spectrum.max_minutes, or train for longer."
    ),
}


def warnings(entries: Sequence[Entry]) -> list[str]:
    """Return one line for each kind of fault, with the momenta that have it."""
    found = []
    for key, text in _WARNINGS.items():
        if momenta := [str(each["momentum"]) for each in entries if key in each["faults"]]:
            more = len(momenta) - _MOST_NAMED
            named = ", ".join(momenta[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
            found.append("Spectrum: " + text.format(f"the momentum {named}"))
    return found


def is_more_than_one_mode(entry: Entry) -> bool:
    """Return whether the basis has lowered a pole below that of A_q psi alone."""
    poles, rules = entry["poles"], entry["sum_rules"]
    if not poles["mean"]:
        return False
    single = rules["first_moment"]["mean"] / rules["weight"]["mean"]
    return single - poles["mean"][0] > TOLERANCE * abs(single)

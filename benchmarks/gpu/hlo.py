"""Reads a program that XLA has compiled for a GPU from its text."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

# These only name buffers.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}
_FREE |= {"after-all", "add-dependency", "opt-barrier"}
_HEAD = re.compile(r"^(ENTRY )?%(\S+) .*\{$")
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\w*\[([\d,]*)\]")


class Shape(NamedTuple):
    """Of one array."""

    dtype: str
    """XLA's name, such as `f32`."""
    sizes: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.sizes)

    @property
    def n_bytes(self) -> float:
        """What the entries take."""
        return self.size * int(re.sub(r"\D", "", self.dtype) or 8) / 8


class Instruction(NamedTuple):
    """One line of a computation."""

    name: str
    results: list[Shape]
    operation: str
    operands: list[str]
    attributes: str

    @property
    def n_bytes(self) -> float:
        """Of all its results."""
        return sum(shape.n_bytes for shape in self.results)

    @property
    def target(self) -> str:
        """The function outside XLA that it calls, if any."""
        return self.find(r'custom_call_target="([^"]+)"')

    def find(self, pattern: str) -> str:
        """Return the first group of a pattern within the attributes, or nothing."""
        return found[1] if (found := re.search(pattern, self.attributes)) else ""

    def called(self, *keys: str) -> list[str]:
        """Return the names of the computations under some of its attributes."""
        lists = (self.find(rf"\b{key}=(\{{[^}}]*\}}|%[^\s,]+)") for key in keys)
        return re.findall(r"%([^\s,}]+)", " ".join(lists))


Computation = dict[str, Instruction]
"""By name, in the order of the text. The last gives the result."""


class Tally(NamedTuple):
    """How something adds up over a program."""

    of_launch: Callable[[Instruction, Computation], float]
    choose: Callable[[Iterable[float]], float]
    """Picks among the branches of a choice."""
    trips: Callable[[Instruction], float]
    """Of a loop whose count is not known when it is compiled."""
    of_decision: float = 0.0
    """For each time that the host has to look at a result, to choose or to go on."""


def most_trips(loop: Instruction) -> int:
    """Return those of a loop over the non-zero matrix elements if all were, and 0 for any other."""
    return int(loop.find(r'op_name="[^"]*at_most_(\d+)\)*/while"') or 0)


class Program(NamedTuple):
    """The computations, by their names."""

    computations: dict[str, Computation]
    entry: str

    @classmethod
    def parse(cls, text: str) -> "Program":
        """Read what `Compiled.as_text` returns."""
        computations: dict[str, Computation] = {}
        entry, current = "", {}
        for line in text.splitlines():
            if head := _HEAD.match(line):
                current = computations[head[2]] = {}
                entry = head[2] if head[1] else entry
            elif parts := _INSTRUCTION.match(line):
                name, types, operation, operands, attributes = parts.groups()
                results = [
                    Shape(dtype, tuple(map(int, re.findall(r"\d+", sizes))))
                    for dtype, sizes in _ARRAY.findall(types)
                ]
                names = re.findall(r"%([^\s,]+)", operands)
                current[name] = Instruction(name, results, operation, names, attributes)
        return cls(computations, entry)

    def launches(self) -> int:
        """Count kernels, copies and library calls, with loops unrolled.

        A choice counts as its longest branch, and a loop over the non-zero matrix elements as if
        all were. A loop that runs until something converges counts once.
        """
        return round(self.total(Tally(lambda *_: 1, max, lambda loop: most_trips(loop) or 1)))

    @property
    def custom_calls(self) -> set[str]:
        """The names of the functions outside XLA that the program calls."""
        every = (
            each for computation in self.computations.values() for each in computation.values()
        )
        return {instruction.target for instruction in every} - {""}

    def total(self, tally: Tally, name: str | None = None) -> float:
        """Add up over all that runs."""
        computation = self.computations[name or self.entry]
        return sum(self._total_of(each, computation, tally) for each in computation.values())

    def _total_of(self, instruction: Instruction, within: Computation, tally: Tally) -> float:
        def called(*keys: str) -> list[float]:
            return [self.total(tally, name) for name in instruction.called(*keys)]

        operation = instruction.operation
        if operation in _FREE or operation.endswith("-done"):
            return 0
        if operation == "call":
            return called("to_apply")[0]
        if operation == "conditional":
            branches = called("branch_computations", "true_computation", "false_computation")
            return tally.choose(branches) + tally.of_decision
        if operation != "while":
            return tally.of_launch(instruction, within)
        body, condition = called("body", "condition")
        if known := instruction.find(r'"known_trip_count":\{"n":"(\d+)"'):
            return int(known) * body
        condition += tally.of_decision
        return tally.trips(instruction) * (condition + body) + condition

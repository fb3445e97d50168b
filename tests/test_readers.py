"""A random system reads back the same however it is written. A mutated file never crashes."""

import itertools
import json
import re
import tomllib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import vmc
from vmc.config.reading import read_config
from vmc.io.couplings import read_couplings
from vmc.io.edge_list import read_edge_list
from vmc.io.fcidump import read_fcidump
from vmc.io.geometry import BOHRS_IN, ELEMENTS, from_xyz
from vmc.io.text import read_text

seeds = st.integers(0, 10**6)
savings = st.tuples(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\n", "\n\n"]),
)
number_formats = st.sampled_from(["{:g}", "{:.6f}", "{:+.6e}", "{:.6E}"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Writes lines as some editor would."""
    path = tmp_path_factory.mktemp("readers") / "file"

    def save(lines, saving=("utf-8", "\n", "\n")):
        encoding, newline, end = saving
        path.write_bytes(("\n".join(lines) + end).replace("\n", newline).encode(encoding))
        return path

    return save


def values(rng, *shape):
    """Return numbers that every format writes exactly, and none of which is 0."""
    return rng.integers(1, 160, shape) * rng.choice([-1, 1], shape) / 16


def random_graph(rng):
    n_sites = int(rng.integers(3, 9))
    others = [pair for pair in itertools.combinations(range(n_sites), 2) if rng.random() < 0.3]
    pairs = sorted({*itertools.pairwise(range(n_sites)), *others})
    return n_sites, pairs, values(rng, len(pairs)).tolist()


@given(
    seeds,
    st.permutations(["source", "target", "weight", "id", "distance"]),
    st.sampled_from([" ", "\t", ",", ", ", ";"]),
    st.integers(0, 1),
    st.booleans(),
    number_formats,
    savings,
)
def test_an_edge_list(saved, seed, columns, separator, first, has_header, number, saving):
    n_sites, pairs, weights = random_graph(rng := np.random.default_rng(seed))
    columns = columns if has_header else ["source", "target", "weight"]
    lines = ["# Längen in Å", *[separator.join(columns)] * has_header]
    for k in rng.permutation(len(pairs)):
        source, target = rng.permutation(pairs[k]) + first
        row = {"source": source, "target": target, "weight": number.format(weights[k])}
        lines.append(separator.join(str((row | {"id": k, "distance": 1.5})[c]) for c in columns))
    assert read_edge_list(saved(lines, saving))[:3] == (n_sites, pairs, weights)


@given(seeds, st.booleans(), st.sampled_from(["bohr", "angstrom"]), number_formats, savings)
def test_an_xyz_file(saved, seed, is_extended, unit, number, saving):
    rng = np.random.default_rng(seed)
    charges = rng.integers(1, 37, rng.integers(1, 5)).tolist()
    positions = values(rng, len(charges), 3) + 30 * np.arange(len(charges))[:, None]
    positions = np.vectorize(lambda x: float(number.format(x)))(positions)
    properties = "Properties=forces:R:3:species:S:1:pos:R:3" * is_extended
    lines = [f"  {len(charges)}", f"{properties} charge=1 in {unit}"]
    for charge, position in zip(charges, positions, strict=True):
        name = rng.choice([ELEMENTS[charge - 1], ELEMENTS[charge - 1].upper(), str(charge)])
        cells = ["0.1", "0.2", "0.3"] * is_extended + [name, *map(number.format, position)]
        lines.append(rng.choice([" ", "\t", "   "]).join(cells))
    found = from_xyz(read_text(saved(lines, saving)), "file", None)
    assert (found.charges, found.charge) == (tuple(charges), 1)
    np.testing.assert_allclose(found.coordinates[0], BOHRS_IN[unit] * positions.ravel())


def fcidump_lines(rng, end="&END", number="{:g}"):
    size = int(rng.integers(2, 4))
    one_body, two_body = np.zeros((size,) * 2), np.zeros((size,) * 4)
    lines, pairs = [], [*itertools.combinations_with_replacement(range(size), 2)]
    for (q, p), (s, r) in itertools.combinations_with_replacement(pairs, 2):
        value = values(rng, 1)[0]
        copies = [(*a, *b) for a in ((p, q), (q, p)) for b in ((r, s), (s, r))]
        for copy in copies:
            two_body[copy] = two_body[copy[2:] + copy[:2]] = value
        lines.append((value, *(index + 1 for index in copies[rng.integers(4)])))
    for q, p in pairs:
        one_body[p, q] = one_body[q, p] = values(rng, 1)[0]
        lines.append((one_body[p, q], p + 1, q + 1, 0, 0))
    rows = [*(lines[k] for k in rng.permutation(len(lines))), (0.5, 0, 0, 0, 0)]
    header = [f" &FCI NORB={size},NELEC=2,MS2=0,", f"  ORBSYM={'1,' * size} PERMSYM=8", end]
    body = [" ".join([number.format(value), *map(str, indices)]) for value, *indices in rows]
    return header + body, one_body, two_body


@given(seeds, st.sampled_from(["&END", "/", "&end"]), number_formats, st.booleans(), savings)
def test_an_fcidump(saved, seed, end, number, is_fortran, saving):
    lines, one_body, two_body = fcidump_lines(np.random.default_rng(seed), end, number)
    lines[3:] = [line.replace("E", "D" if is_fortran else "E") for line in lines[3:]]
    found = read_fcidump(read_text(saved(lines, saving)), "file")
    assert (found.counts, found.core) == ((1, 1), 0.5)
    np.testing.assert_array_equal(found.one_body, one_body)
    np.testing.assert_array_equal(found.two_body, two_body)


COUPLINGS = json.dumps({"name": "Å", "n_sites": 3, "exchange": [[0, 1, 0.5]]}, ensure_ascii=False)
CONFIG = ["# Länge", "[system]", 'kind = "ising"', 'lattice = {kind = "chain", size = 4}', "h = 1"]


@given(savings)
def test_a_config_and_couplings(saved, saving):
    (record,) = read_couplings(read_text(saved([COUPLINGS], saving)), "file").records
    assert (record.name, record.pairs.tolist(), record.exchange[0, 1, 1]) == ("Å", [[0, 1]], 0.5)
    expected = read_config(tomllib.loads("\n".join(CONFIG))).system
    assert read_config(saved(CONFIG, saving)).system == expected


READERS = {
    "edges": (["i,j,weight", "0,1,0.5", "1,2,-2", "2,0,1e-1"], read_edge_list),
    "xyz": (
        ["2", "Properties=species:S:1:pos:R:3 charge=1 mult=2", "H 0 0 0", "He 0.0 0.0 1.5"],
        lambda path: from_xyz(read_text(path), "file", None),
    ),
    "fcidump": (
        fcidump_lines(np.random.default_rng(0))[0],
        lambda path: read_fcidump(read_text(path), "file"),
    ),
    "couplings": ([COUPLINGS], lambda path: read_couplings(read_text(path), "file")),
    "config": (CONFIG, read_config),
}
insertions = st.sampled_from(
    [*'\n ,;.-=:"#0e[]{}/\0', "", "", "1e999", "9" * 5000, "nan", "²", "٣"]
)


@pytest.mark.parametrize("kind", READERS)
@settings(max_examples=150)
@example([(1.0, 0, "9" * 5000)])
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), insertions), min_size=1, max_size=3))
def test_a_mutated_file_is_read_or_refused(saved, kind, mutations):
    lines, read = READERS[kind]
    text = "\n".join(lines)
    for place, n_lost, inserted in mutations:
        at = int(place * len(text))
        text = text[:at] + inserted + text[at + n_lost :]
    with suppress(vmc.InputError):
        assert not re.search(r"[ (\[]-?(nan|inf)[,)\]]", repr(read(saved([text]))))

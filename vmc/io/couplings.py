"""Couplings files: H = sum_{i<j} S_i^T J_ij S_j + sum_i h_i^T S_i, as JSON or JSON Lines."""

import json
import re
from typing import NamedTuple

import numpy as np

from vmc.errors import InputError
from vmc.io.text import Json

MAX_SITES, MAX_RECORDS = 20_000, 100_000
_FIELD_KEYS, _SIZE_KEYS = ("field", "h", "h_field"), ("n_sites", "n_spins")
_NOT_BLANK = re.compile("[^ \t\n\ufeff]")
# A number, a diagonal, or a whole matrix.
_SHAPES_OF_J = (), (3,), (3, 3)


class Couplings(NamedTuple):
    """One Hamiltonian."""

    pairs: np.ndarray
    """i < j in rising order, [terms, 2]."""
    exchange: np.ndarray
    """[terms, 3, 3], none of them zero."""
    field: np.ndarray
    """[sites, 3]"""
    name: str

    @property
    def n_sites(self) -> int:
        return len(self.field)

    def dense(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return J [size, size, 3, 3] with both triangles, and h [size, 3], padded with zeros."""
        exchange, (i, j) = np.zeros((size, size, 3, 3)), self.pairs.T
        exchange[i, j], exchange[j, i] = self.exchange, self.exchange.swapaxes(1, 2)
        return exchange, np.pad(self.field, ((0, size - self.n_sites), (0, 0)))


class Records(NamedTuple):
    """The Hamiltonians of a file."""

    records: list[Couplings]

    def tobytes(self) -> bytes:
        """Return the numbers of all records."""
        return b"".join(part.tobytes() for record in self.records for part in record[:3])


def read_couplings(text: str, name: str) -> Records:
    """Return the records of one JSON value, or of several after one another."""
    found: list[Couplings] = []
    decoder, at, line = json.JSONDecoder(object_pairs_hook=_without_repeats), 0, 1
    while opening := _NOT_BLANK.search(text, at):
        start = opening.start()
        line += text.count("\n", at, start)
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {error.lineno}: not valid JSON: {error.msg}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {line}: {str(error)[:100]}.") from None
        shared = {"convention": value.get("convention")} if isinstance(value, dict) else {}
        listed = value.get("systems", [value]) if isinstance(value, dict) else value
        for record in listed if isinstance(listed, list) else [listed]:
            where = f"{name}, line {line}, record {len(found)}"
            found.append(
                from_record(shared | record if isinstance(record, dict) else record, where)
            )
        line += text.count("\n", start, at)
        if len(found) > MAX_RECORDS:
            raise InputError(f"{name}: more records than the limit of {MAX_RECORDS:,}.")
    if not found:
        raise InputError(f"{name}: the file holds no record.")
    return Records(found)


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    keys = [key for key, _ in pairs]
    for key in ("exchange", "J", *_FIELD_KEYS, *_SIZE_KEYS):
        if keys.count(key) > 1:
            raise ValueError(f"the key '{key}' stands twice")
    return dict(pairs)


def from_record(record: Json, where: str) -> Couplings:
    """Check one record. Keys that it does not know are metadata."""
    if not isinstance(record, dict):
        raise InputError(f"{where}: a record must be an object, with n_sites and exchange.")
    if isinstance(record.get("spec"), dict):
        record = record | record["spec"]
    record = {key: value for key, value in record.items() if value is not None}
    if str(convention := record.get("convention", "textbook")).strip().lower() != "textbook":
        raise InputError(
            f"{where}: the convention {convention!r} is not supported. Convert to 'textbook': "
            "H = sum_{i<j} S_i J_ij S_j + sum_i h_i S_i, with S = sigma / 2."
        )
    if ("exchange" in record) == ("J" in record):
        raise InputError(f"{where}: give the couplings either as 'exchange' or as a dense 'J'.")
    dense = _numbers(record["J"], f"{where}, J") if "J" in record else None
    n_sites = _one_of(record, _SIZE_KEYS, where, len(dense) if np.ndim(dense) else None)  # type: ignore[arg-type]
    if not _is_whole(n_sites) or not 1 <= n_sites <= MAX_SITES:
        raise InputError(f"{where}: n_sites must be a whole number from 1 to {MAX_SITES:,}.")
    n_sites = int(n_sites)
    if dense is None:
        pairs, exchange = _listed(record["exchange"], n_sites, where)
    else:
        pairs, exchange = _upper_triangle(dense, n_sites, where)
    field = _field(_one_of(record, _FIELD_KEYS, where, 0), n_sites, where)
    kept = np.lexsort(pairs.T[::-1])
    kept = kept[exchange[kept].any(axis=(1, 2))]
    if not (len(kept) or field.any()):
        raise InputError(f"{where}: all couplings and fields are zero: there is nothing to solve.")
    name = str(record.get("name", record.get("tag", "")))[:80]
    return Couplings(pairs[kept], exchange[kept] + 0.0, field + 0.0, name)


def _one_of(record: dict[str, Json], keys: tuple[str, ...], where: str, default: Json) -> Json:
    given = [key for key in keys if key in record]
    if any(record[key] != record[given[0]] for key in given[1:]):
        raise InputError(f"{where}: {' and '.join(given)} mean the same, but differ. Keep one.")
    return record[given[0]] if given else default


def _is_whole(value: Json) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _numbers(value: Json, where: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{where}: wrong shape: the rows differ in length.") from None
    if array.dtype.kind not in "if":
        raise InputError(f"{where}: expected real numbers, but found {str(value)[:60]}.")
    if len(bad := np.argwhere(~np.isfinite(array))):
        raise InputError(f"{where}{bad[0].tolist() or ''}: NaN or infinity is not a coupling.")
    if np.abs(array).max(initial=0) > 1e50:
        raise InputError(f"{where}: a coupling above 1e50 would overflow. Choose a larger unit.")
    return array.astype(float)


def _as_matrices(values: np.ndarray, n_leading: int) -> np.ndarray:
    """Turn numbers, or diagonals, into matrices of 3 by 3."""
    match values.shape[n_leading:]:
        case ():
            return values[..., None, None] * np.eye(3)
        case (3,):
            return values[..., None] * np.eye(3)
    return values


def _listed(terms: Json, n_sites: int, where: str) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(terms, list):
        raise InputError(f"{where}: exchange must be a list of terms [i, j, J].")
    places: dict[tuple[int, int], int] = {}
    matrices = np.zeros((len(terms), 3, 3))
    for number, term in enumerate(terms):
        here = f"{where}, exchange term {number}"
        if not (isinstance(term, list) and len(term) == 3 and all(map(_is_whole, term[:2]))):
            raise InputError(f"{here}: wrong shape: expected [i, j, J], not {str(term)[:60]}.")
        i, j = map(int, term[:2])
        if not (0 <= i < n_sites and 0 <= j < n_sites):
            raise InputError(
                f"{here}: ({i}, {j}) is out of range. Sites go from 0 to {n_sites - 1}."
            )
        if (earlier := places.setdefault((min(i, j), max(i, j)), number)) != number:
            raise InputError(f"{here}: the pair ({i}, {j}) is repeated from term {earlier}.")
        if i >= j:
            raise InputError(f"{here}: ({i}, {j}) needs i < j. To swap two sites, transpose J.")
        if (values := _numbers(term[2], f"{here}, J")).shape not in _SHAPES_OF_J:
            raise InputError(f"{here}: wrong shape: J is a number, a diagonal of 3, or 3 by 3.")
        matrices[number] = _as_matrices(values, 0)
    return np.array(list(places), int).reshape(-1, 2), matrices


def _upper_triangle(dense: np.ndarray, n_sites: int, where: str) -> tuple[np.ndarray, np.ndarray]:
    if dense.shape not in [(n_sites, n_sites, *end) for end in _SHAPES_OF_J]:
        raise InputError(
            f"{where}: J has the wrong shape {list(dense.shape)}. With N = {n_sites}, it must be "
            "[N, N], [N, N, 3] or [N, N, 3, 3]."
        )
    is_coupled = dense.reshape(n_sites, n_sites, -1).any(axis=2)
    pairs = np.argwhere(np.triu(is_coupled | is_coupled.T))
    upper, lower = (_as_matrices(dense[tuple(ends)], 1) for ends in (pairs.T, pairs.T[::-1]))
    gaps = np.abs(upper - lower.swapaxes(1, 2)).max(axis=(1, 2), initial=0)
    if len(uneven := pairs[gaps > 1e-9 * np.abs(dense).max()]):
        i, j = uneven[0]
        raise InputError(f"{where}: J[{j}][{i}] must be the transpose of J[{i}][{j}].")
    if np.diag(is_coupled).any():
        i = np.diag(is_coupled).argmax()
        raise InputError(f"{where}: J[{i}][{i}] couples a spin to itself. Set it to 0.")
    return pairs, upper


def _field(value: Json, n_sites: int, where: str) -> np.ndarray:
    field = _numbers(value, f"{where}, field")
    if field.shape in ((), (n_sites,)) and field.shape != (3,):
        field = field[..., None] * np.array([0, 0, 1])
    if field.shape not in ((3,), (n_sites, 3)):
        raise InputError(
            f"{where}: the field has the wrong shape {list(field.shape)}. Give a number, one "
            f"vector, {n_sites} numbers or {n_sites} vectors."
        )
    return np.broadcast_to(field, (n_sites, 3))

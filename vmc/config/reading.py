"""From a file or a dict, and `--set`, to a checked config. It needs no JAX, so errors come fast."""

import itertools
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from vmc.config import formats, paths
from vmc.config.control_tables import MOST_POINTS, dotted, dotted_point
from vmc.config.schema import Config
from vmc.errors import InputError, suggest
from vmc.io import files
from vmc.io.text import Json, read_text

Source = str | os.PathLike[str] | Mapping[str, Json]

_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "finite_number": "a finite number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "dict_type": "a table",
    "model_type": "a table",
}


def name_of(source: Source) -> str:
    """Return how messages call a config."""
    return "config" if isinstance(source, Mapping) else os.fspath(source)


def read_config(source: Source, overrides: Sequence[str] = ()) -> Config:
    """Return the config, with all paths absolute and `output` filled in."""
    if isinstance(source, Mapping):
        data, folder, stem = _plain(source), Path.cwd(), "solve"
    else:
        path = Path(source)
        data, folder, stem = _parse(path), path.absolute().parent, path.stem
        # A run's own config belongs to the folder that it is in, even if that is a copy.
        if path.name == files.CONFIG and files.holds_a_run(folder) and "output" in data:
            data = formats.UNNAMED | paths.in_folder(data, folder)
    # Settings on the command line are in today's format, whatever the file's.
    data = formats.upgraded(data, name_of(source))
    for override in overrides:
        _apply(data, override)
    data = _with_first_point(data, folder)
    try:
        config = validated(data, name_of(source), folder)
    except InputError:
        _blame_a_point(data, name_of(source), folder)
        raise
    return config.updated(output=config.output or str(Path.cwd() / "runs" / stem))


def _with_value(table: Json, names: Sequence[str], value: Json) -> Json:
    """Return nested tables with one scanned key set."""
    if not names:
        return value
    if not isinstance(table, dict) or names[0] in ("output", "init_from", "scan", "stages"):
        raise InputError(f"scan: '{names[0]}' cannot be scanned. Name a key such as system.h.")
    return table | {names[0]: _with_value(table.get(names[0], {}), names[1:], value)}


def _with_first_point(data: dict[str, Json], folder: Path) -> dict[str, Json]:
    """A scanned key need not stand in its table too, and scanned paths start from `folder`."""
    if not isinstance(scan := data.get("scan"), dict):
        return data
    scan = paths.from_folder(folder, scan, "scan")
    axes = dotted(scan.get("grid")) or {str(scan.get("key", "")): scan.get("values")}
    first = {
        key: values[0]
        for key, values in (axes.items() if isinstance(axes, dict) else ())
        if key and isinstance(values, list) and values
    }
    points = scan.get("points")
    if points and isinstance(points, list) and all(isinstance(each, dict) for each in points):
        first = _shared_by([*map(dotted_point, points)]) | first
    return with_values(data | {"scan": scan}, first)


def _shared_by(points: list[dict[str, Json]]) -> dict[str, Json]:
    """Return the first point's keys that all set. Any other would leak into the other points."""
    return {key: value for key, value in points[0].items() if all(key in each for each in points)}


def _blame_a_point(data: dict[str, Json], name: str, folder: Path) -> None:
    """If a config is whole with some of its `scan.points`, say what the first other one lacks."""
    points = data["scan"].get("points") if isinstance(data.get("scan"), dict) else None
    is_whole, faults = False, []
    for number, point in enumerate(points[:MOST_POINTS] if isinstance(points, list) else ()):
        try:
            tables = with_values(data, dotted_point(point) if isinstance(point, dict) else {})
            validated(tables, f"{name}: scan.points[{number}]", folder)
            is_whole = True
        except InputError as error:
            faults.append(error)
    if is_whole and faults:
        raise faults[0] from None
    if is_whole:
        raise InputError(
            f"{name}: scan.points give a required value by different keys. Use the same in all."
        )


def with_values(tables: dict[str, Json], point: Mapping[str, Json]) -> dict[str, Json]:
    """Return nested tables with the dotted keys of a scan's point set."""
    for key, value in point.items():
        tables = _with_value(tables, key.split("."), value)
    return tables


def validated(data: Mapping[str, Json], name: str, folder: Path | None = None) -> Config:
    """Return the config that `data` spells. Its relative paths start from `folder`."""
    tables = formats.upgraded(dict(data), name)
    try:
        return Config.model_validate(tables, context={"folder": folder or Path.cwd()})
    except ValidationError as error:
        raise InputError(f"{name}: {_explain(error.errors()[0])}") from None


def to_toml(config: Config, *, given_only: bool = False) -> str:
    """Return the text of a config file, if asked without the keys that its author left out."""
    tables = config.model_dump(exclude_none=True, exclude_unset=given_only)
    return tomli_w.dumps({"format": formats.FORMAT} | tables)


def from_toml(text: str, name: str = "config") -> Config:
    """Invert `to_toml`, of this release or an earlier one."""
    return validated(formats.UNNAMED | tomllib.loads(text), name)


def _plain(value: Json) -> Json:
    """Copy a Python config into the types that TOML has."""
    if isinstance(value, Mapping):
        if hasattr(value.get("graph"), "adjacency"):
            value = {**value, **_from_networkx(value["graph"]), "graph": None}
        return {key: _plain(entry) for key, entry in value.items() if entry is not None}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _from_networkx(graph: Any) -> dict[str, Json]:
    """Return the record of a graph whose edges have `J` or `weight`, and whose nodes `field`."""
    if graph.is_directed() or graph.is_multigraph():
        raise InputError("system.graph must be an undirected NetworkX graph without double edges.")
    is_numbered = set(graph) == set(range(len(graph)))
    sites = {node: k for k, node in enumerate(sorted(graph) if is_numbered else graph)}
    # A matrix is for the lower site on its left, as in a file.
    exchange = [
        [*sorted((sites[u], sites[v])), data.get("J", data.get("weight", 1))]
        for u, v, data in graph.edges(data=True)
    ]
    fields = [
        _plain(graph.nodes[node].get("field", graph.nodes[node].get("h", 0))) for node in sites
    ]
    record = {"n_sites": len(sites), "exchange": exchange}
    vectors = [h if isinstance(h, list) else [0, 0, h] for h in fields]
    return record | ({"field": vectors} if any(fields) else {})


def _parse(path: Path) -> dict[str, Json]:
    # Text that is copied from a web page brings no-break spaces with it.
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        quoted = text.split("\n")[int(line[1]) - 1].strip()[:80] if line else ""
        raise InputError(
            f"{path}: not valid TOML: {error}{quoted and f': `{quoted}`'}. Write each setting "
            'once, as key = value, with text in plain "quotes" and brackets closed.'
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path}: an array is nested too deeply, or a number is too long."
        ) from None


def _apply(data: dict[str, Json], override: str) -> None:
    name, equals, text = override.partition("=")
    *tables, key = (part.strip() for part in name.split("."))
    if not (equals and key and all(tables)):
        raise InputError(f"--set {override}: write it as section.key=value.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = _bare_value(text.strip())
    if paths.is_path([*tables, key]) and not isinstance(value, str | list):
        value = text.strip()
    # On the command line, paths start from the working directory.
    value = paths.from_folder(Path.cwd(), value, *tables, key)
    for name in tables:
        data = data.setdefault(name, {})
        if not isinstance(data, dict):
            raise InputError(f"--set {override}: '{name}' is not a table. Set it as a whole.")
    data[key] = value


def _bare_value(text: str) -> Json:
    """Read what TOML does not: text whose quotes the shell removed, `.5`, `True`."""
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)


def _explain(error: ErrorDetails) -> str:
    parts = list[str]()
    for before, part in itertools.pairwise(("", *error["loc"])):
        if isinstance(part, str) and not part.startswith("<"):
            parts.append(part)
        elif isinstance(part, int) and before in ("terms", "<terms>"):
            parts[-1] += f"[{part}]"
    kind, value, context = error["type"], error["input"], error.get("ctx", {})
    key = ".".join(parts)
    if kind == "unknown_key":
        return f"{'.'.join([*parts, str(context['key'])])} {error['msg']}"
    if kind == "missing":
        subject = key if len(parts) > 1 else f"the table [{key}]"
        return f"{subject} is missing. Add it."
    if kind == "union_tag_not_found":
        if not isinstance(value, dict):
            return f"{key} must be a table with a 'kind', but it is {value!r}."
        found = [name for name in value if suggest(str(name), ["kind"]).startswith("Did")]
        cure = f"Did you mean it by '{found[0]}'?" if found else "Add it."
        return f"{key}.kind is missing. {cure}"
    if kind == "union_tag_invalid":
        kinds = set(re.findall(r"<(\w+)>", context["expected_tags"])) - {"plain"}
        return f"{key}.kind cannot be {value['kind']!r}. {suggest(str(value['kind']), kinds)}"
    if kind == "literal_error":
        choices = re.findall(r"'(\w+)'|(\d+)", context["expected"])
        return f"{key} cannot be {value!r}. {suggest(str(value), map(''.join, choices))}"
    if kind == "value_error":
        return f"{key} {context['error']}.".lstrip()
    wanted = _EXPECTED.get(kind) or re.sub(r"^\w+ should (be )?", "", error["msg"])
    return f"{key} must {'' if wanted.startswith('have') else 'be '}{wanted}, but it is {value!r}."

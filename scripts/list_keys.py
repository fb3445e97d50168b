"""Prints docs/keys.md from the schema. Run: python scripts/list_keys.py > docs/keys.md"""

from collections.abc import Collection, Iterator
from typing import Any

from vmc.config import kinds
from vmc.config.fields import Table

# A run has no need to read these from the sources, so only this script asks for them.
Table.model_config["use_attribute_docstrings"] = True

from vmc.config.schema import Config  # noqa: E402
from vmc.config.system_tables import SystemTable  # noqa: E402

_HEAD = """# Config keys

This page lists every key with its meaning, type and limits. `scripts/list_keys.py` writes it
from the schema. A key without a default here is either
required, or follows from the system: `--check` prints it."""
_REGISTRIES = {
    "System `{}`": kinds.SYSTEMS,
    "Model `{}`": kinds.MODELS,
    "Sampler `{}`": kinds.SAMPLERS,
    "Optimizer `{}`": kinds.OPTIMIZERS,
    "Algorithm `[{}]`": kinds.ALGORITHMS,
    "Follow-up `[{}]`": kinds.FOLLOW_UPS,
}
_LIMITS = {"ge": "≥", "minimum": "≥", "exclusiveMinimum": ">", "gt": ">"}
_LIMITS |= {"le": "≤", "maximum": "≤", "exclusiveMaximum": "<", "lt": "<"}


def described(schema: dict[str, Any]) -> str:
    """Return a type in words."""
    if "$ref" in schema:
        return f"[{(name := schema['$ref'].rpartition('/')[2])}](#{name.lower()})"
    if choices := schema.get("anyOf", schema.get("oneOf")):
        names = (described(choice) for choice in choices if choice.get("type") != "null")
        return " or ".join(dict.fromkeys(names))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if schema.get("items"):
        return f"list of {described(schema['items'])}"
    # A field's own limit comes first here, and replaces that of its type.
    found = {s: schema[k] for k, s in reversed(_LIMITS.items()) if abs(schema.get(k, 1e12)) < 1e12}
    limits = (f"{sign} {value:,}" for sign, value in reversed(found.items()))
    return " ".join([schema.get("type", "any").replace("object", "table"), *limits])


def table_of_keys(
    schema: dict[str, Any], meanings: dict[str, str], skipped: Collection[str] = ()
) -> Iterator[str]:
    """Yield a table's description and its keys. A key that kinds share is described only once."""
    yield f"\n{schema['description']}"
    rows = {key: entry for key, entry in schema["properties"].items() if key not in skipped}
    if rows:
        yield "\n| Key | Type | Default | Meaning |\n|---|---|---|---|"
    for key, entry in rows.items():
        default = entry.get("default")
        shown = "" if default is None or isinstance(default, dict) else str(default).lower()
        meaning = entry.get("description", meanings.get(key, "")).replace("|", "\\|")
        yield f"| `{key}` | {described(entry)} | {shown} | {' '.join(meaning.split())} |"


def meanings_in(schemas: list[dict[str, Any]]) -> dict[str, str]:
    """Return the first description of each key."""
    entries = (pair for schema in reversed(schemas) for pair in schema["properties"].items())
    return {key: entry["description"] for key, entry in entries if "description" in entry}


def lines() -> Iterator[str]:
    """Yield the page: the tables that all configs have, and then the keys of each kind."""
    whole = Config.model_json_schema()
    tables, of_kinds = {"Config": whole} | whole["$defs"], list[str]()
    for title, registry in _REGISTRIES.items():
        shared = SystemTable.model_fields if registry is kinds.SYSTEMS else ()
        meanings = meanings_in([table.model_json_schema() for table in registry.tables()])
        for name in registry.names:
            of_kinds.append(f"\n## {title.format(name)}")
            for table in registry.tables(name):
                schema = table.model_json_schema()
                tables |= schema.get("$defs", {})
                of_kinds += table_of_keys(schema, meanings, shared)
    yield _HEAD
    for name, schema in tables.items():
        yield f"\n## {name}"
        yield from table_of_keys(schema, {"kind": "It names this table's kind."})
    yield from of_kinds


if __name__ == "__main__":
    print("\n".join(lines()))

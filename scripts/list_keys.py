"""Prints docs/keys.md from the schema. Run: python scripts/list_keys.py > docs/keys.md"""

from collections.abc import Iterator
from typing import Any

from vmc.config.schema import Config

_HEAD = """# Keys

Every key with its type and limits, from the schema by `scripts/list_keys.py`.
[Config](config.md) says what they mean. A blank default follows from the system, and
`--check` prints it."""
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


def lines() -> Iterator[str]:
    """Yield the page."""
    whole = Config.model_json_schema()
    yield _HEAD
    for name, table in ({"Config": whole} | whole["$defs"]).items():
        yield f"\n## {name}\n\n{table['description']}\n\n| Key | Type | Default |\n|---|---|---|"
        for key, schema in table["properties"].items():
            default = "required" if key in table.get("required", ()) else schema.get("default")
            shown = "" if default is None or isinstance(default, dict) else str(default).lower()
            yield f"| `{key}` | {described(schema)} | {shown} |"


if __name__ == "__main__":
    print("\n".join(lines()))

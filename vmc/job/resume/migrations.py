"""What a stored config must be told, so that its run stays what it was under later defaults."""

import dataclasses
import tomllib

import tomli_w

from vmc.io.checkpoint import Found


def migrated(source: Found) -> Found:
    """Return a checkpoint whose config spells out what its release took for granted."""
    stored = tomllib.loads(source.checkpoint.config)
    system = stored.get("system", {})
    if "factory" not in system or "as_terms" in system:
        return source
    # 0.1.0 derived nothing from an operator, so its parameters hold no sign rule.
    system["as_terms"] = False
    checkpoint = dataclasses.replace(source.checkpoint, config=tomli_w.dumps(stored))
    return dataclasses.replace(source, checkpoint=checkpoint)

"""How a run goes on from its own checkpoint, or starts from another's."""

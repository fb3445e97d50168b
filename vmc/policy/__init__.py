"""All that is tuned: pure functions from a system's facts, a device and a budget to defaults."""

"""From a config to parts that are checked and ready to run."""

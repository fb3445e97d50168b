"""The config file: its schema, its defaults, and the parts that it describes."""

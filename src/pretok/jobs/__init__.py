"""One module for each thing that a user asks for: `run`, `dry_run`, `convert`, `inspect` and `verify`.

A run is planned by `planning`, and its job is in `text`. `estimate` serves the dry run.
"""

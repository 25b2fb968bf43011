"""One module for each thing that a user asks for: `run`, `dry_run`, `convert`, `inspect` and `verify`.

`preparing` turns a config into a `recipe`, the job of all runs, with the help of `planning` and `inheriting`.
A recipe gets its documents from `text`, or from finished `outputs`. `estimate` serves the dry run.
"""

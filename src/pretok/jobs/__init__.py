"""One module for each thing that a user asks for: run, dry run, convert and verify."""

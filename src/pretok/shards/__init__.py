"""An output on disk: its manifest, its formats, and reading it."""

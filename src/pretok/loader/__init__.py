"""Training batches from one output or several."""

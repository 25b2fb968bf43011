"""The output folder during a run: who may write there, what earlier work still holds, and `--overwrite`."""

"""The output folder during a run, in the order in which a run needs these modules:

1. `checks` makes sure that the run can write, and that no input is in its way.
2. `ownership` keeps other runs out, and knows which files are pretok's to remove.
3. `changes` compares the job with the one that made the output.
4. `resume` finds what still holds of an unfinished run, and removes the rest.
5. `replacing` swaps a new output in for the old one, with `--overwrite`.
"""

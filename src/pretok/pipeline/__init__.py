"""Executes a job. A run passes through these modules in this order:

1. `lifecycle` claims the output and takes over earlier work (`output/`), once `trial` has tried each source.
2. `driver` hands out tasks, and takes their receipts in the input's order.
3. `encode`, in workers, turns each task into parts in the work folder (`work/`).
4. `counting/` counts each part's records, reports the bad ones, and gives each source its share.
5. `shuffle` reorders the documents, if that was asked for.
6. `writing/` decides where shards end, and has them written.

Last, `lifecycle` writes the manifest. `job` is what all steps share, and `progress` shows how far they are.
"""

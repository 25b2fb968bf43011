"""The work folder, where a run keeps what it has done so far. Each module builds on those before it:

1. `names` says what each file is called.
2. `blocks` lays documents out in a file.
3. `digests` tells records from other records, and `receipts` says what became of those of a part.
4. `folder` saves, loads and walks all these.
5. `pieces` refers to some documents in the folder without reading them.
"""

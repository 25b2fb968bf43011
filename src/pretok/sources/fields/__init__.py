"""What `where`, `text`, `messages` and `keep` make of a record's fields. `sources/selecting.py` applies it."""

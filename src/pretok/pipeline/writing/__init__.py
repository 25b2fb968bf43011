"""From pieces to shards.

`borders` decides where each shard ends. `assemble` has a worker write it, or the driver by `streaming`. At the end,
`sidecars` gives the metadata of all shards the same columns.
"""

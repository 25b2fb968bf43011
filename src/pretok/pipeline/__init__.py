"""From a plan to shards: encode tasks into parts, and assemble parts into shards."""

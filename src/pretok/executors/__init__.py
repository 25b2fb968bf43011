"""Where calls run: in local worker processes, or on Ray."""

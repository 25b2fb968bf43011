"""Folders, local or behind a URL; checksummed writes; locks; and the cache."""

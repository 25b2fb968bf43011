"""Conversations to ids and a loss mask."""

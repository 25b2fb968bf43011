"""Finds the input, divides it into tasks, and reads those as batches of records."""

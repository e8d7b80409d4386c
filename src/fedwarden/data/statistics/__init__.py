"""Counts and sums of a table, and what follows from them: the schema, and how sites differ.

Nothing here reads a row, so the aggregator can use it without the `tables` extra.
"""

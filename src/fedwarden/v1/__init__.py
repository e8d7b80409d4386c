"""Stubs generated from protos/fedwarden/v1 by scripts/stubs."""

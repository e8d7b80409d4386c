"""Secure aggregation between two servers, with the review. The manual has the protocol."""

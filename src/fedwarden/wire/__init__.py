"""Conversions between the library's types and the protobuf messages, and channel set-up."""

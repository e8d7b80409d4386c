"""The two ways to call the defence: in process and over gRPC."""

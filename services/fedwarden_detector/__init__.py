"""The detector: `LocalGuard` behind gRPC, for one federation or several."""

"""The reputation service, and the Redis store."""

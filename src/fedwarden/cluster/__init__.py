"""A round beyond memory: its files in a folder or a bucket, and its arithmetic on Ray."""

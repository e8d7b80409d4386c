"""A round beyond one machine: its updates in a bucket, and its arithmetic on Ray."""

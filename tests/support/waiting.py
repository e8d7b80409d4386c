"""Waiting for a condition rather than for a time."""

import time


def wait_until(condition, timeout=120):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {timeout} s: {condition}"
        time.sleep(0.02)
    return value

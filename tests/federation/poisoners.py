"""A worker that the hardened policy excludes even without a clean set."""

from support.federation import backwards


def boosted(task):
    weights, count = backwards(task)
    return {name: w + 40 * (weights[name] - w) for name, w in task.weights.items()}, count

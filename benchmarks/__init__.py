"""What the defence costs, beside its peers in the same run. docs/performance.md has the method."""

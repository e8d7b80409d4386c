"""What the defence costs beside its peers. docs/results/performance.md has the method."""

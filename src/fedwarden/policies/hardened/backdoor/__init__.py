"""The signal `backdoor`. See docs/concepts/backdoors.md."""

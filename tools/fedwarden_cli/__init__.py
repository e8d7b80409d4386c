"""The `fedwarden` command."""

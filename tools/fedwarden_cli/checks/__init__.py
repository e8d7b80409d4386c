"""What `fedwarden check` looks at. A section that the settings lack loads none of its packages."""

from fedwarden_cli.checks.project import inspect_project

__all__ = ["inspect_project"]

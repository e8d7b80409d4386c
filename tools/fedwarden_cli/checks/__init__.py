"""What `fedwarden check` looks at. A section that the settings lack loads none of its packages."""

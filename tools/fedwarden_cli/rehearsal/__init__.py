"""A rehearsal: the services and all the sites of a project folder, on one machine."""

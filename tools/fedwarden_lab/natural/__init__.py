"""Federations as nature splits them: a few unequal sites, other equipment, any task."""

"""Waffle: screening clients by a spectral embedding of their images."""

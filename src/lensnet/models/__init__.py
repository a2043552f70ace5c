"""Reconstructors with all that they need to go from a raw capture to a picture, and their files."""

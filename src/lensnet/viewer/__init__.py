"""A local page for trying methods and settings."""

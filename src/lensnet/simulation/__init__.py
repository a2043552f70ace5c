"""Scenes, masks and captures made by computer."""

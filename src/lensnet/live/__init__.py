"""Frames from a camera, as it takes them."""

"""Pairs from a camera that looks at a screen."""

"""Captures with the scenes that made them."""

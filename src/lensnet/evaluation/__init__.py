"""Scores, and the protocol under which they were taken."""

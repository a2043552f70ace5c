"""From pairs to an explicit camera."""

"""Methods side by side: their rows, the tables and the figures."""

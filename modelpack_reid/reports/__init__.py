"""Self-contained HTML reports and their plots, built from result objects."""

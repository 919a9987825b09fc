"""The suite that `asv run` discovers."""

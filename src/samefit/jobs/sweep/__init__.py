"""Fit the same cells on many seeds, on this machine's cores or on a Ray cluster."""

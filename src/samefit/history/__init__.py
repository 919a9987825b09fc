"""Stored runs read back: their series, and the steps in them."""

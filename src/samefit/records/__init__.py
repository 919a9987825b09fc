"""Define the typed form of every result, and store, read back and compare results."""

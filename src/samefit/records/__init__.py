"""The typed form of every result, and how results are stored, read back and compared."""

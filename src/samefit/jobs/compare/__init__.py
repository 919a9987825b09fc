"""Compare two sides (`compare`), many releases (`bisect`), or a run with itself (`replay`)."""

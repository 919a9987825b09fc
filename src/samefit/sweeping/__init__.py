"""`samefit sweep`: the same cells on many seeds, on this machine's cores or a Ray cluster."""

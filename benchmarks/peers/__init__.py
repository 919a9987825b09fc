"""`make bench`: samefit's tuned fits beside what people would otherwise write."""

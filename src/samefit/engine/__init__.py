"""Open sides, start their workers, and load, verify and time cells in them.

The engine knows no kind of workload. It reaches them through `samefit.oracles.protocol`.
"""

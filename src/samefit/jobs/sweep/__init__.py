"""Fit the same cells on many seeds, on this machine's cores or on a Ray cluster.

A cell's seeds are split into *chunks*. Each chunk goes to a *lane*: a process that uses one core,
and has its own worker, to fit and check one chunk at a time.
"""

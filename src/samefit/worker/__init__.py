"""The code that runs in a worker process. It needs only NumPy and its framework.

Each framework has its own process, so native libraries cannot clash, and a crash costs one cell.
"""

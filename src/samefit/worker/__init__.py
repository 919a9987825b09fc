"""The code that runs in a worker process. It needs only NumPy and its framework.

Frameworks never share an address space, and a crash costs one cell.
"""

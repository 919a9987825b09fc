"""The float64 NumPy reference that answers are compared with.

It shares no arithmetic with any framework.
"""

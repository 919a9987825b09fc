"""Oracles, which decide whether a fit's answer is right.

`protocol` is the interface, and `dense` implements it for studies of dense networks.
"""

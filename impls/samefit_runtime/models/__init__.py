"""A user's own model in each framework.

`of_*.py` lays a model's state open, as `samefit.worker.models.Model` describes. `*_twin.py`
computes its operations in float64, as `samefit.worker.rounding` describes.
"""

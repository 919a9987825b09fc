"""Devices, compiled loops and derivatives, for any model that runs on JAX or on PyTorch.

An implementation brings its own layers, loss and optimiser. Keras runs on both, so this is shared.
"""

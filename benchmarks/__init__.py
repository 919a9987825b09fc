"""Benchmarks. They time the cells of `samefit run`, under the same checks."""

"""The oracles of the built-in studies, which are stacks of dense layers.

`source` makes a study's workloads and oracles. `reference` is the float64 arithmetic, `checks`
holds the rules that compare an answer with it, and `oracle` applies them. `diff` explains
a failure.
"""

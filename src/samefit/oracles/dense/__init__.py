"""The oracles of the built-in studies, whose models are stacks of dense layers.

`source` makes a study's workloads and oracles. `reference` is the float64 arithmetic, `checks`
holds the rules that compare an answer with it, and `oracle` applies them. `posterior` checks the
draws of a Bayesian fit, `diagnostics` summarises fits for the report, and `diff` explains a
failure.
"""

"""Find the step at which two fits of a dense study part, and test explanations of it.

`verdict` is the entry point. It wraps each side in a `trace`, and `search` finds the step.
`diagnosis` then looks for the cause: `candidates` fits each theory in `causes` to a `window` of the
side's weights, by replaying the `altered` reference. `reordering` and `precision` recognise the
faults that no one theory reproduces.
"""

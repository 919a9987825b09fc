"""`samefit fit`: a user's own table, fitted to R's answer or refused with the cause.

The stages, in order:

- `reading`, `delimited` and `non_data` give a `table`, whose `cells` are tidied.
- A `formula` is parsed, its `expansion` found, its `variables` worked out and its `terms` coded.
  `modelling` joins these in a `sample`.
- `design` decorrelates it. `glm` and `separation` fit or refuse it, in `passes` over the rows.
- `result`, `summary` and `document` show the fit.

A fit of arrays imports only NumPy and a few small modules, so that its first call is quick too.
"""

"""Does a curriculum help? Running a study, and reporting on it.

A study `file` is checked against the `schema`. `planning` opens its `data`, and lays its `regimes` out as a
`graph` of stages. `run` has those trained, and the report is made from the `results` in the store.
"""

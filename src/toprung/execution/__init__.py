"""Running a graph of stages, on local processes or on a Dask cluster.

`update` finds what the store lacks of a `job` and lays it out as a task graph. An `executor` runs that graph
on a `pool` of `worker` processes, as many as `resources` allows, or hands it to the `cluster`.
"""

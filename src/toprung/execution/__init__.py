"""Running a graph of stages, on local processes or on a Dask cluster."""

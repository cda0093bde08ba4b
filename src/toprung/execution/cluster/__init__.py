"""Running a job on a Dask cluster. Dask is an extra, so this is imported only once a cluster is named.

On the client, `connect` reaches the scheduler, and the `executor` has the `workers` checked and follows the
`submission` of each graph. `remote` runs in a Dask worker, and starts the same subprocesses as a local run;
one of those checks the job's `requirements`.
"""

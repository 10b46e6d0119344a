"""Where a job runs: Dask clusters, tasks, and the checkpoint from which a stopped job resumes."""

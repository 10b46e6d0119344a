"""Where a job runs and keeps its files: Dask clusters, tasks, storage, scratch folders and the lock."""

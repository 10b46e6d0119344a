"""Files on a disk or in an object store: locations, drafts and the lock, and Zarr arrays and stores."""

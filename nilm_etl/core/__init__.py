"""What every other folder builds on: errors, the Numba policy, progress, storage, the lock and Dask."""

"""Many traces as one table, in parts that Spark or Dask share out.

files ── survey each ── one schema ── number the slices of large files ── groups ── read
"""

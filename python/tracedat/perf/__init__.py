"""Runs the scripts that are written for `perf script`."""

"""Devices, threads, files, progress and errors: what every model family shares."""

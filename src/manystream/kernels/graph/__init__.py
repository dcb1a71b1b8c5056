"""Sweeps over a directed graph, given as each arc's source and target. Runs on the host, whatever the device."""

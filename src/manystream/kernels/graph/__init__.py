"""Sweeps over a directed graph. They run on the host, whatever the device.

A graph has `nodes` nodes, and is given as two arrays [arc] with the source and the target of each arc.
`reference` and `cpu` both have these functions:

- `levels(sources, targets, nodes)` returns the number of arcs on the longest path to each node, or −1 for a node that
  lies on or after a cycle.
- `best_scores(sources, targets, scores, nodes, start)` returns the highest sum of the arcs' `scores` on a path from
  `start` to each node, or −inf if there is no path. The arcs into a node must come before the arcs out of it.
"""

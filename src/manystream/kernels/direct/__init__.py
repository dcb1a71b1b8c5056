"""Hashed maximum-entropy features: each n-gram history names a run of weights, which is added to the logits.

`starts` holds, token by token, where the run of each order begins. A start of −1 ends that token's orders.
A run is `sizes[token]` long, but stops at the end of the table, and then the higher orders stop there too.
"""

# Adagrad keeps one sum for the runs that start within each stretch of this many weights.
STRETCH = 16

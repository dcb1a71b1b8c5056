"""Softmax, cross-entropy and its gradient in one pass over the logits."""

# The bias of a column that only pads the width. It fits half precision, and its exponential is 0.
ABSENT = -10000.0

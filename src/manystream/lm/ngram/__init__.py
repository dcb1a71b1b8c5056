"""Back-off n-gram models: ARPA files, estimation and batched look-up."""

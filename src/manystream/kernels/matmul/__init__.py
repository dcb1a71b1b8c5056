"""Matrix products. The right operand is packed once and may then be used many times."""

"""A training run: its plan, schedule, loop and checkpoints."""

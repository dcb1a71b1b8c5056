"""Spelling text for a model, and scoring it with a network: in streams, by shared prefixes or a step at a time."""

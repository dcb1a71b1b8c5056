"""Scoring with a network: batches, shared prefixes, steps and sampling."""

"""Reference labels: where the speech is in each recording."""

"""Read reference labels, which say where the speech is in each recording."""

"""Measure the machine, show where a command's time goes, and search for faster settings. Not public."""

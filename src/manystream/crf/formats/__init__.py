"""Other programs' model files. A reader takes a file's bytes, and raises ValueError or LookupError if it is damaged."""

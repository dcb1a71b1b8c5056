"""Train the models of speech and text recognition many streams at a time."""

__version__ = "0.1.0"

"""Other tools' commands, for scripts that already call them."""

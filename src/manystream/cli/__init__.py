"""The command line: parse flags, call the library, print. Heavy imports wait until a command runs."""

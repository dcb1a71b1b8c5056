"""The command line. A command parses its flags, calls the library and prints the result.

Commands import NumPy and other heavy modules only when they run, so that `--help` is quick.
"""

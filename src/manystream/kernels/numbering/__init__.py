"""Cut lines of bytes into words at ASCII white space, and number the words. This always runs on the host.

`number(text)` returns the distinct words in order of first use, and an int32 for each token: 1 + the index of its
word, or 0 for the end of a line. Whatever follows the last line break is ignored.
"""

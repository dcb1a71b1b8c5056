"""Byte strings as integers: a growing table of strings, the fields of lines, feature templates, and a trie."""

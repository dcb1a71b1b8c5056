"""From the attribute names of one sequence to its best path, in a single call. It runs only on a CPU.

`reference` and `cpu` each have a class `PathFinder(names, table, weights, transitions)`. `names` is the `Lexicon` of
the table's attributes, and `transitions` is one matrix for all tokens, of the shape [1, labels, padded labels].

Calling a finder with `(text, starts, values)` returns the label of each token. `text` holds attribute names, each
ending in a NUL, and token t has those from starts[t] up to starts[t + 1]. `values` has a number for each name, or is
None for ones. `starts` and `values` are `array.array`s of int64 and float32. A name that the lexicon lacks is ignored.
"""

"""Group words that behave alike, by exchange under a class bigram model. It runs once, on the CPU only."""

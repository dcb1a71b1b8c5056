"""Models that take raw text: their corpora, their features, and their words, tagged words and entities."""

"""Reading, normalising and tokenizing text, and the vocabularies and corpora that are made from it."""

"""Reading and normalising text, its units, vocabularies and corpora."""

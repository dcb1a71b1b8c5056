"""A recogniser of single spoken words, with a left-to-right HMM over MFCCs for each."""

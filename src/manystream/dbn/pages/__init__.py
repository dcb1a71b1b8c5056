"""Read a picture of any number of characters: clean it, find its rows, cut them up, and search for the best reading."""

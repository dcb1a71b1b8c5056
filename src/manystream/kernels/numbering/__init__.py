"""Cut lines of bytes into words at ASCII white space, and number the words. Runs on the host."""

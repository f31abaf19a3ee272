"""The code as it is written: files, scopes, names, and the order in which statements can run."""

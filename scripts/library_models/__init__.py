"""Derive the models of library calls from the real libraries, and check every model against them."""

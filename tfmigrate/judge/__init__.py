"""Runs candidate plans: times them, verifies them, and chooses."""

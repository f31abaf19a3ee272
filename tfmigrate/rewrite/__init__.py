"""Edits that rules share. Text outside an edit is never regenerated."""

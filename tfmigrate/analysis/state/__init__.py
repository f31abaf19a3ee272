"""Regions, and what can change around them."""

"""Walks code with abstract values, and records facts about it. It decides nothing."""

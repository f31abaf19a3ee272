"""Edits on libcst's tree: read the statements concerned, rebuild them, and write their lines back."""

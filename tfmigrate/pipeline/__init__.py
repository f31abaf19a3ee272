"""The commands' work: plan regions, try them, accept or reject."""

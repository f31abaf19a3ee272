"""Finding, decoding, diffing and safely writing the user's files."""

"""Runs inside the user's interpreter, so it needs only the standard library, NumPy and TensorFlow."""

"""The theory notebook makes its own data, and is small as it is."""

"""This notebook trains on embedded data, at its full size."""

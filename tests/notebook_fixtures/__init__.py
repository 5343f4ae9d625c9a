"""One module for each notebook. Importing it supplies small data and shrinks the quick profile."""

"""What the response is taken to be: one file for each family."""

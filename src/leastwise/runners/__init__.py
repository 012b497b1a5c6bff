"""Where the passes over blocks run."""

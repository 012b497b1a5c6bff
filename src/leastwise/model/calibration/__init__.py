"""From a reading back to the input that gives it."""

"""The fitted model: prediction, equations and the saved file."""

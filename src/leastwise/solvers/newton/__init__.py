"""Maximum likelihood by Newton's method, and the separation that prevents it."""

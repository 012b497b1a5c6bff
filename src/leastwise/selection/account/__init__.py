"""What is said of a winner: its diagnosis, its intervals and its notes."""

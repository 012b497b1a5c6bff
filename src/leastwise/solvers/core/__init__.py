"""The one loop in which every loss, penalty and kind of term is fitted, and its policies."""

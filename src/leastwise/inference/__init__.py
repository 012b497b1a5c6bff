"""How good a fit is, and how sure."""

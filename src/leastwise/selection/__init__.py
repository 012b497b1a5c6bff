"""Model selection: candidates, validation, and the diagnosis of the winner."""

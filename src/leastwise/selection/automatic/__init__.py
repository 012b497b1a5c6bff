"""The automatic model: a penalised curve or shrunk levels for each input, and screened pairs."""

"""Penalised terms, with strengths that maximise the restricted likelihood (REML)."""

"""A model applied to rows: predictions, residuals and scores."""

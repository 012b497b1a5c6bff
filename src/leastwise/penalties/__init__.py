"""What is added to the loss to shrink the coefficients."""

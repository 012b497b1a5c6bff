"""The lasso and the elastic net: an active set, inside Newton's method, on a working set."""

"""A table as a series in time: its clock, its lags, and its latest periods."""

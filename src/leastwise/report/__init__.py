"""Plots, the HTML report and the notebook display. The API imports them on first use."""

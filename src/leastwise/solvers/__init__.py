"""From summaries and passes to coefficients. Solvers neither print nor read files."""

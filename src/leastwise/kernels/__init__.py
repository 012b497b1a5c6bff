"""The compiled kernels of native/, for arrays. They know no statistics, and release the GIL."""

"""The public functions and classes. `leastwise/__init__.py` lists them."""

"""One reader for each format. Each gives untyped cells."""

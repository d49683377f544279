"""Source files. Nothing outside this package knows about file formats."""

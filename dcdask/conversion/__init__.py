"""From source files to a version of a store: survey the files, write the missing parts, merge, publish."""

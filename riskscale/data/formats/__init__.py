"""The files that people have: a module for each format, and one writer that makes a store of any of them."""

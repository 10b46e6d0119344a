"""A reader for each file format. ``importing.recognise`` chooses among them."""

"""What is written for people: tables, numbers, DataFrames and spreadsheets."""

"""Reads workbooks and delimited text into rows of text, and finds the table in them."""

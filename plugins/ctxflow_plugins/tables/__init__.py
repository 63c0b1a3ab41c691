"""Reading workbooks and delimited text into rows of text, and finding the table in them."""

"""Tables in text files: CSV and JSON Lines, as people and spreadsheets save them."""

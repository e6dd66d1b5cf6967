"""Writes a model, with its preparation, as a SQL query. Only `sql.py` can be imported without sqlglot."""

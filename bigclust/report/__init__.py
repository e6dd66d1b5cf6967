"""Explains a clustering: as report.html, a table in the terminal, a DataFrame and a summary in notebooks.

`statistics` is collected while the rows are labelled. From it, `samples` gives quartiles and typical rows, `contrasts`
compares each cluster with the other rows, and `descriptions` puts that into words. `profile` joins those, and `page`
renders them. Whatever depends on the method is asked of the `Model`.
"""

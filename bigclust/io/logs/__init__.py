"""Table formats, in which a log says which files hold the current rows."""

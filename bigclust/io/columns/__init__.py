"""Single columns: inferring what their cells mean, and converting them as an input schema says."""

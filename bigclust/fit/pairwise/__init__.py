"""Runs a metric or a kernel on two inputs: `inputs` opens them, `results` returns arrays, and `output` writes files."""

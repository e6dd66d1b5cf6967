"""Selects, scales and encodes columns. A preparation is fitted out of core, and applied as each block is read."""

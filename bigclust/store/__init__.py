"""A result folder that unattended runs can share: locked, staged, swapped whole, and resumable."""

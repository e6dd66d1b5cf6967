"""Output folders that unattended runs can share: leases, staging, atomic publishing and checkpoints."""

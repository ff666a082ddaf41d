"""Probes and settings of the machine. What the system lacks comes back as None."""

"""Where workloads come from. Each source is a folder, and is listed in registry.py."""

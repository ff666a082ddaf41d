"""A run: its contenders, the boxes that measure them, and the folder of results."""

"""Driving workers: a lane alone, and the agent of `versus run`.

Turns are passed here, beside the workers, so no network delay comes between two of them.
It needs the standard library only.
"""

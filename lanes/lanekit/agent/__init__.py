"""The part of `versus run` that runs on the measured machine, local or remote.

Turns are passed here, beside the workers, so no network delay comes between two of them.
It needs the standard library only.
"""

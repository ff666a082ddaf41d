"""The oracle for a plain reference, which finds its bounds by experiment. See docs/oracle.md."""

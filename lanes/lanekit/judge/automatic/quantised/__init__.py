"""Results that are quantised: what their codes stand for, their bounds, and their scales."""

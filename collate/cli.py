"""Forwards the `versus` script that an earlier editable install wrote."""

from versus.cli import main as main

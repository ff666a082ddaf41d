"""From files as they arrive to validated streams: bytes, lines, objects, rows, streams."""

"""PNG and SVG charts. Only these modules load Matplotlib."""

"""PNG and SVG, by Matplotlib. The page's Plotly would need a browser to write these files."""

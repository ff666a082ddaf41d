"""From valid rows to an answer: columns, cells, ratios, the gate."""

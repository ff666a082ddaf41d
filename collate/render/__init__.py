"""One small module for each output format. Text from rows stays text in all of them."""

"""The desk's side of `versus run`: contenders, boxes, and the folder of results."""

cell_len = len


def set_cell_size(text, width):
    return text.ljust(width)[:width]


def chop_cells(text, width):
    return [text[at : at + width] for at in range(0, len(text), width)] or [""]

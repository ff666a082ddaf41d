class Style:
    def __init__(self, **_):
        pass

    def render(self, text):
        return text

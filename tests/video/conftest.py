import pytest

from rollcast.video.canvas import Canvas


@pytest.fixture
def written(monkeypatch):
    """Every text that is drawn, in order."""
    texts, draw = [], Canvas.text

    def record(self, x, y, text, *args, **options):
        texts.append(text)
        draw(self, x, y, text, *args, **options)

    monkeypatch.setattr(Canvas, "text", record)
    return texts

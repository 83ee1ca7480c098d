import pytest

from hama_ops.formats import spans, tokens


@pytest.fixture
def file(tmp_path):
    """Writes text or bytes to a file, and gives its path."""

    def write(content, name="input.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(spans, "PIECE_BYTES", 48)
    monkeypatch.setattr(tokens, "RUN_BYTES", 10)
    monkeypatch.setattr(tokens, "COMPILED_BYTES", 0)

"""The stand-in's pinned memory and sparse matrices."""


def install(emulator, monkeypatch):
    return None

import pytest


@pytest.fixture(autouse=True)
def small_figures(monkeypatch):
    monkeypatch.setattr("forage.figures.style.PRINT_DPI", 30)

import pytest
from support.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop")

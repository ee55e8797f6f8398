import pytest
from mandate_cases import two_efforts

from socc_models import solve


@pytest.fixture(scope="session")
def efforts():
    return solve(two_efforts(), effort="quick", device="cpu", settings={"batch": 192})

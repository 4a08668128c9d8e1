import pytest
from with_openai import main


@pytest.mark.asyncio
async def test_both_models_agree():
    answer = await main("Weather in Tokyo?")
    assert answer.plain == answer.streamed == "It is sunny."

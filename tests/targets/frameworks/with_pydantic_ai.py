from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

agent = Agent(OpenAIChatModel("m"))


@agent.tool_plain
def get_weather(location: str) -> str:
    return "sunny"


main = agent.run_sync

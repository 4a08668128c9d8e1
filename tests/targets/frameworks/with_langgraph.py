from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def get_weather(location: str) -> str:
    """The weather in a city."""
    return "sunny"


model = ChatOpenAI(model="m").bind_tools([get_weather])
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([get_weather]))
builder.add_edge(START, "model").add_edge("tools", "model")
graph = builder.add_conditional_edges("model", tools_condition).compile()


def main(text):
    return graph.invoke({"messages": [("user", text)]})["messages"][-1].content

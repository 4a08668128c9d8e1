"""Two models at once, one of them streamed, with a client that is made on import."""

import asyncio

from openai import AsyncOpenAI
from pydantic import BaseModel

client = AsyncOpenAI()


class Answer(BaseModel):
    plain: str
    streamed: str


async def main(text):
    messages = [{"role": "user", "content": text}]
    plain, stream = await asyncio.gather(
        client.chat.completions.create(model="small", messages=messages),
        client.chat.completions.create(model="large", messages=messages, stream=True),
    )
    parts = [chunk.choices[0].delta.content or "" async for chunk in stream]
    return Answer(plain=plain.choices[0].message.content, streamed="".join(parts))

"""A base URL that no variable overrides, and a prompt that differs in each run."""

import datetime
import uuid

from openai import OpenAI

client = OpenAI(base_url="https://llm.example.test/v1")


def main(text):
    system = f"Today is {datetime.date.today()}. This is request {uuid.uuid4()}."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return client.chat.completions.create(model="m", messages=messages).choices[0].message.content

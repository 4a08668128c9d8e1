from anthropic import Anthropic


def main(text):
    messages = [{"role": "user", "content": text}]
    return Anthropic().messages.create(model="m", max_tokens=99, messages=messages).content[0].text

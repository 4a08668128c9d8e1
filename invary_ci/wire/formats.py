"""The wire formats. A new one is a module with a `WireFormat`, and its place in this table."""

from invary_ci.wire import chat, messages, responses

# Where two formats would claim one reply, the earlier gets it.
FORMATS = {each.name: each for each in (chat.FORMAT, messages.FORMAT, responses.FORMAT)}
# Suites are written in its terms, and it gets what no format claims.
DEFAULT_FORMAT = chat.FORMAT

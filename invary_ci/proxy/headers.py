"""Which of a program's headers go on with its request."""

from collections.abc import Mapping

from invary_ci.proxy.environment import DUMMY_KEY

_OF_ONE_HOP = {
    *("host", "connection", "keep-alive", "content-length", "transfer-encoding", "te", "expect"),
    *("upgrade", "accept-encoding", "proxy-authorization", "proxy-connection"),
}
# The last two describe a body that may have been written anew, and retries that are Invary's now.
_SET_BY_INVARY = {
    *("authorization", "x-api-key", "api-key", "cookie"),
    *("content-encoding", "x-stainless-retry-count"),
}


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _OF_ONE_HOP}


def for_provider(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in end_to_end(headers).items()
        if name not in _SET_BY_INVARY and DUMMY_KEY not in value and value.isascii()
    }


def features_in(headers: Mapping[str, str]) -> str:
    """A change in these is a change of the request. The rest hold versions and trace ids."""
    return "; ".join(
        f"{name}: {headers[name]}" for name in sorted(headers) if name.endswith("-beta")
    )

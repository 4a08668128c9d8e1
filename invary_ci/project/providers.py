"""Providers: a preset, an entry of invary.yaml, or one over the other."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Struct

from invary_ci.common.files import MEGABYTE
from invary_ci.common.names import check_name, web_url
from invary_ci.common.node import Node
from invary_ci.project import aws
from invary_ci.project.prices import PRICES, Rates, list_prices, rates_in
from invary_ci.project.shapes import (
    OBJECT,
    TEXT,
    about,
    either,
    fields,
    named,
    number,
    record,
    settings,
    whole,
    words,
)
from invary_ci.wire import azure
from invary_ci.wire.formats import DEFAULT_FORMAT, FORMATS, format_at, key_headers
from invary_ci.wire.request import Prompt
from invary_ci.wire.wire_format import REASONING_MODES, Reasoning, WireFormat


class Preset(msgspec.Struct, frozen=True):
    model: str  # empty where each user has models of their own
    urls: dict[str, str]  # by region; empty where each user has a host of their own
    key_variables: tuple[str, ...]
    other_paths: dict[str, str] = {}  # on the same hosts, for formats with a base of their own
    echo_reasoning: Reasoning = "as_received"
    wire: str = "chat"
    customer_hosts: str = ""  # a pattern for the hosts that the vendor gives its customers
    chat_params: dict[str, Any] = {}

    def base_url(self, region: str, wire: str) -> str:
        url = urlsplit(self.urls[region])
        return url._replace(path=self.other_paths.get(wire, url.path)).geturl()

    def serves(self, url: str) -> bool:
        scheme, host = origin = urlsplit(url)[:2]
        if origin in [urlsplit(own)[:2] for own in self.urls.values()]:
            return True
        return scheme == "https" and bool(re.fullmatch(self.customer_hosts, host))


PRESETS = {
    "deepseek": Preset(
        "deepseek-flash",
        {"intl": "https://api.deepseek.com", "cn": "https://api.deepseek.com"},
        ("DEEPSEEK_API_KEY",),
        {"messages": "/anthropic/v1"},
        echo_reasoning="always",
    ),
    "qwen": Preset(
        "qwen3.8-flash",
        {
            "intl": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            "cn": "https://dashscope.aliyuncs.com/compatible-mode/v1",
            "us": "https://dashscope-us.aliyuncs.com/compatible-mode/v1",
        },
        ("QWEN_API_KEY", "DASHSCOPE_API_KEY"),
        {"messages": "/apps/anthropic/v1"},
        customer_hosts=r"[a-z0-9-]+\.[a-z0-9-]+\.maas\.aliyuncs\.com",
    ),
    "kimi": Preset(
        "kimi-k2.6",
        {"intl": "https://api.moonshot.ai/v1", "cn": "https://api.moonshot.cn/v1"},
        ("KIMI_API_KEY", "MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        {"messages": "/anthropic/v1"},
        echo_reasoning="always",
    ),
    "glm": Preset(
        "glm-5.3",
        {"intl": "https://api.z.ai/api/paas/v4", "cn": "https://open.bigmodel.cn/api/paas/v4"},
        ("GLM_API_KEY", "ZAI_API_KEY", "ZHIPU_API_KEY", "ZHIPUAI_API_KEY"),
        {"messages": "/api/anthropic/v1", "responses": "/api/v1"},
    ),
    # The newest of its small models that takes tools on chat completions with no further setting.
    "openai": Preset("gpt-5.4-mini", {"intl": "https://api.openai.com/v1"}, ("OPENAI_API_KEY",)),
    "anthropic": Preset(
        "claude-haiku-4-5",
        {"intl": "https://api.anthropic.com/v1"},
        ("ANTHROPIC_API_KEY",),
        wire="messages",
    ),
    "gemini": Preset(
        "gemini-flash-latest",
        {"intl": "https://generativelanguage.googleapis.com/v1beta/openai"},
        ("GEMINI_API_KEY",),
        {"gemini": "/v1beta"},
    ),
    "vertex": Preset(
        "",
        {"intl": "https://aiplatform.googleapis.com/v1/publishers/google"},
        ("VERTEX_API_KEY", "GOOGLE_API_KEY"),
        wire="gemini",
        customer_hosts=r"[a-z0-9-]+-aiplatform\.googleapis\.com"
        r"|aiplatform\.[a-z]+\.rep\.googleapis\.com",
    ),
    "minimax": Preset(
        "MiniMax-M2.7",
        {"intl": "https://api.minimax.io/v1", "cn": "https://api.minimaxi.com/v1"},
        ("MINIMAX_API_KEY",),
        {"messages": "/anthropic/v1"},
        chat_params={"reasoning_split": True},  # or else its reasoning comes in the answer
    ),
    "openrouter": Preset("", {"intl": "https://openrouter.ai/api/v1"}, ("OPENROUTER_API_KEY",)),
    "siliconflow": Preset(
        "",
        {"intl": "https://api.siliconflow.com/v1", "cn": "https://api.siliconflow.cn/v1"},
        ("SILICONFLOW_API_KEY",),
    ),
    "doubao": Preset("", {"cn": "https://ark.cn-beijing.volces.com/api/v3"}, ("ARK_API_KEY",)),
    "azure": Preset(
        "",
        {},
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        customer_hosts=r"[a-z0-9-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.com",
    ),
    "bedrock": Preset(
        "",
        {aws.DEFAULT_REGION: aws.regional_url(aws.DEFAULT_REGION)},
        (),  # its calls are signed, unless its bearer key is set
        wire="bedrock",
        customer_hosts=aws.HOSTS,
    ),
    "ollama": Preset("", {"intl": "http://localhost:11434/v1"}, (), {"ollama": ""}),
}
# No agent is given these. The other vendors' keys also open search, speech or images, which an
# agent's own tools may need, so they are withheld only where invary.yaml has their provider.
RESERVED_KEY_VARIABLES = frozenset(
    key for name in ("deepseek", "qwen", "kimi", "glm") for key in PRESETS[name].key_variables
)
# Those that need nothing but their key.
READY_PRESETS = {name: preset for name, preset in PRESETS.items() if preset.model}


_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_SECRET_PARAMETER = re.compile(r"key|token|secret|password|^sig", re.IGNORECASE)
_SET_BY_INVARY = ("model", "messages", "tools", "stream")

FROM_ENVIRONMENT = record({"env": about("The variable that holds the value.", TEXT)}, ["env"])
PARAMS = about(
    "More keys for the request body, such as temperature. null leaves a key out.", OBJECT
)
PROVIDER = record(
    {
        "preset": about("The preset to start from. Default: the provider's name.", words(*PRESETS)),
        "region": about(
            "Which of the preset's URLs to use. For `bedrock`, any of AWS's regions.",
            either(words("intl", "cn", "us"), {**TEXT, "pattern": f"^{aws.REGION}$"}),
        ),
        "base_url": about("The endpoint, such as http://127.0.0.1:8000/v1.", TEXT),
        "wire": about(
            "The API that the provider speaks. Default: OpenAI's chat completions.",
            words(*FORMATS),
        ),
        "echo_reasoning": about(
            "Whether a tool loop sends the model's reasoning back.", words(*REASONING_MODES)
        ),
        "model": about("The model id to ask for.", TEXT),
        "api_key_env": about("The variable that holds the key.", TEXT),
        "params": PARAMS,
        "headers": about("More request headers.", named(either(TEXT, FROM_ENVIRONMENT))),
        "concurrency": about("The most calls at once. Default 4.", whole(1, 4096)),
        "rpm": about("The most requests a minute.", number(0.01, 10**7)),
        "timeout": about("Seconds for one whole reply. Default 180.", number(0.01, 86400)),
        "retries": about(
            "How often to try again after a rate limit or an outage. Default 3.", whole(0, 20)
        ),
        "max_reply_bytes": about("The largest reply. Default 32 MB.", whole(100, 256 * MEGABYTE)),
        "prices": about(
            "What a million tokens cost. Default: the list prices, in US dollars.", PRICES
        ),
        "watch": about(
            "Whether a refresh with a history also tests if the model was swapped under its name.",
            {"type": "boolean"},
        ),
    }
)


class Provider(Struct, frozen=True):
    name: str
    url: str
    model: str
    preset: str | None = None
    key_variables: tuple[str, ...] = ()  # the first that is set holds the key; none: no key
    params: Mapping[str, Any] = {}
    headers: Mapping[str, str] = {}
    header_variables: Mapping[str, str] = {}
    concurrency: int | None = None
    rpm: float | None = None
    timeout: float = 180
    retries: int = 3
    max_reply_bytes: int = 32 * MEGABYTE
    prices: Rates | None = None
    wire: str = DEFAULT_FORMAT.name  # `url` is this format's endpoint
    echo_reasoning: Reasoning = "as_received"
    watch: bool = False
    is_azure_resource: bool = False  # its `base_url` is what `AzureOpenAI` takes as its endpoint

    @property
    def format(self) -> WireFormat:
        return FORMATS[self.wire]

    @property
    def secret_variables(self) -> tuple[str, ...]:
        """All that may hold what its calls are sent with."""
        signing = (*aws.CREDENTIAL_VARIABLES, aws.BEARER_VARIABLE) if self.format.is_signed else ()
        return (*self.key_variables, *self.header_variables.values(), *signing)

    def merged(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """A suite's params win, but for those that this provider must never be sent."""
        never = {key: None for key, value in self.params.items() if value is None}
        return {**self.params, **params, **never}

    def rates(self, models: Iterable[str], day: str, input_tokens: int = 0) -> Rates | None:
        """The user's own, or else the list prices of the first of these names that has some."""
        if self.prices or "ollama" in (self.preset, self.wire):  # a local model has none
            return self.prices
        preset = PRESETS.get(self.preset or "")
        is_gateway = not (preset and preset.serves(self.url))
        vendor = "aws" if self.wire == "bedrock" else self.preset or ""
        for model in filter(None, models):
            if periods := list_prices(model, self.url, vendor, is_gateway):
                return rates_in(periods, day, input_tokens)
        return None

    def request(self, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
        return self.format.write_request(self.model, prompt, self.merged(params))


def read_provider(name: str, node: Node) -> Provider:
    check_name(name, node, "provider")
    given = {} if node.is_null else fields(node, PROVIDER)
    preset_name = given["preset"].choice(list(PRESETS)) if "preset" in given else name
    preset = PRESETS.get(preset_name)
    if preset is None:
        for key in ("base_url", "model"):
            if key not in given:
                remedy = f"Add `{key}:`, or `preset:` with one of {', '.join(PRESETS)}."
                raise node.error(f"`{name}` is no preset, and has no `{key}`", remedy)
    for key, default in (("base_url", preset.urls), ("model", preset.model)) if preset else ():
        if not default and key not in given:
            remedy = f"Give `{name}` its `{key}:` under `providers:` in invary.yaml."
            raise node.error(f"the preset `{preset_name}` has no default `{key}`", remedy)
    # Such an entry may be older than the preset of its name, which must not change its requests.
    stands_alone = "base_url" in given and "model" in given and "preset" not in given
    defaults = None if stands_alone else preset
    wire = defaults.wire if defaults else DEFAULT_FORMAT.name
    wire = given["wire"].choice(list(FORMATS)) if "wire" in given else wire
    params = defaults.chat_params if defaults and wire == DEFAULT_FORMAT.name else {}
    if "base_url" in given:
        base_url = _base_url(given["base_url"], FORMATS[wire])
    else:
        base_url = _preset_url(PRESETS[preset_name], given.get("region"), wire)
    is_at_azure = preset_name == "azure" or PRESETS["azure"].serves(base_url)
    is_resource = is_at_azure and azure.base_url(base_url) != base_url
    base_url = azure.base_url(base_url) if is_resource else base_url
    model = given["model"].text() if "model" in given else PRESETS[preset_name].model
    url = FORMATS[wire].url(base_url, model)
    echo_reasoning = preset.echo_reasoning if preset else "as_received"
    if "echo_reasoning" in given:
        echo_reasoning = given["echo_reasoning"].choice(REASONING_MODES)
    if "region" in given and "base_url" in given:
        raise given["region"].error("`region` and `base_url` both set the URL", "Keep one of them.")
    headers = given["headers"].entries() if "headers" in given else {}
    has_own_key = stands_alone and any(key.lower() in key_headers() for key in headers)
    prices = settings(fields(given["prices"], PRICES), PRICES) if "prices" in given else None
    return Provider(
        name=name,
        url=url,
        model=model,
        preset=preset_name if preset else None,
        key_variables=_key_variables(
            given.get("api_key_env"), None if has_own_key else preset, url
        ),
        params=params | read_params(given.get("params")),
        headers={key: _header(value) for key, value in headers.items() if not value.is_mapping},
        header_variables={
            key: _header(value) for key, value in headers.items() if value.is_mapping
        },
        prices=Rates(**prices) if prices else None,
        wire=wire,
        echo_reasoning=echo_reasoning,
        is_azure_resource=is_resource,
        **settings(given, PROVIDER),
    )


def read_params(node: Node | None) -> dict[str, Any]:
    if node is None:
        return {}
    for key, value in node.entries().items():
        if key in _SET_BY_INVARY:
            raise value.error(f"`{key}` cannot be set in `params`", f"Use the key `{key}:` itself.")
    return {key: value.data() for key, value in node.entries().items()}


def _preset_url(preset: Preset, region: Node | None, wire: str) -> str:
    if region and preset is PRESETS["bedrock"]:
        if not re.fullmatch(aws.REGION, region.text()):
            raise region.error("this is no region of AWS", "Write one such as eu-west-1.")
        return aws.regional_url(region.text())
    regions = list(preset.urls)
    return preset.base_url(region.choice(regions) if region else regions[0], wire)


def _base_url(node: Node, wire: WireFormat) -> str:
    url = web_url(node.text().strip())
    if not url or re.search(r"[\s\x00-\x1f\x7f{}$]", url.geturl()):
        raise node.error("`base_url` is no http or https URL", "Write it as https://HOST/v1.")
    if "@" in url.netloc or any(_SECRET_PARAMETER.search(key) for key, _ in parse_qsl(url.query)):
        remedy = (
            "Cassettes store the URL. Use `api_key_env`, or `headers: {NAME: {env: VARIABLE}}`."
        )
        raise node.error("`base_url` holds a password or a key", remedy)
    path = url.path.rstrip("/")
    written = format_at(path)
    if written and written is not wire:
        cause = f"`base_url` is an endpoint of the `{written.name}` format"
        raise node.error(
            f"{cause}, and `wire` is `{wire.name}`",
            f"Set `wire: {written.name}`, or end the URL before {written.path}.",
        )
    given = url._replace(path=path, fragment="").geturl()
    return wire.base_url(given) if written else wire.versioned(given)


def _key_variables(named_key: Node | None, preset: Preset | None, url: str) -> tuple[str, ...]:
    if named_key:
        return () if named_key.is_null else (_variable(named_key),)
    # Whoever can edit a URL must not be able to collect a vendor's key with it.
    return preset.key_variables if preset and preset.serves(url) else ()


def _variable(node: Node) -> str:
    if not _VARIABLE.fullmatch(node.text()):  # it may be the key itself, so it is not shown
        cause = f"`{node.key}` must be the name of an environment variable"
        raise node.error(cause, "Write a name such as MY_API_KEY, with no $, and never the key.")
    return node.text()


def _header(node: Node) -> str:
    if not _HEADER_NAME.fullmatch(node.key):
        raise node.error(f"`{node.key}` is no header name", "Use letters, digits and hyphens.")
    if node.is_mapping:
        return _variable(fields(node, FROM_ENVIRONMENT)["env"])
    if not (node.text().isascii() and node.text().isprintable()):
        raise node.error(f"the header `{node.key}` must be one line of ASCII", "Encode the value.")
    return node.text().strip()


# A result needs a provider's name. Nothing is ever sent to this one.
NO_MODEL = Provider(name="no-model", url="http://127.0.0.1/no-model", model="")

"""The providers that work by name alone. Model ids age quickly: pin yours in invary.yaml."""

import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from invary_ci.wire.wire_format import Reasoning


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
    "openai": Preset("gpt-5-mini", {"intl": "https://api.openai.com/v1"}, ("OPENAI_API_KEY",)),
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
        "", {}, ("AZURE_OPENAI_API_KEY",), customer_hosts=r"[a-z0-9-]+\.openai\.azure\.com"
    ),
    "ollama": Preset("", {"intl": "http://localhost:11434/v1"}, ()),
}
# No agent is given these. The other vendors' keys also open search, speech or images, which an
# agent's own tools may need, so they are withheld only where invary.yaml has their provider.
RESERVED_KEY_VARIABLES = frozenset(
    key for name in ("deepseek", "qwen", "kimi", "glm") for key in PRESETS[name].key_variables
)
# Those that need nothing but their key.
READY_PRESETS = {name: preset for name, preset in PRESETS.items() if preset.model}

"""The providers that work by name alone. Model ids age quickly: pin yours in invary.yaml."""

from urllib.parse import urlsplit

import msgspec

from invary_ci.wire.echo import Reasoning


class Preset(msgspec.Struct, frozen=True):
    model: str
    urls: dict[str, str]  # by region
    key_variables: tuple[str, ...]
    other_paths: dict[str, str]  # on the same hosts, for the formats that have a base of their own
    echo_reasoning: Reasoning = "as_received"

    def base_url(self, region: str, wire: str) -> str:
        url = urlsplit(self.urls[region])
        return url._replace(path=self.other_paths.get(wire, url.path)).geturl()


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
}

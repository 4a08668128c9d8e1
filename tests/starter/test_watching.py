"""`invary init -- COMMAND`. Every host here is on loopback or has a reserved name."""

import json
import shutil

import pytest
import yaml
from support.application import CLIENT, NO_PLUGINS, SHOP, edit, shop_model
from support.endpoint import completion, says

KEY = "made-up-key-0123456789"
POST = """
import json, os, sys, urllib.request

def post(url, body, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def chat(base, key, **more):
    body = {"model": "own", "messages": [{"role": "user", "content": "Hi"}], **more}
    return post(base + "/chat/completions", body, key)["choices"][0]["message"]
"""


def read(project, name):
    return yaml.safe_load(project.read(name))


@pytest.fixture
def shop(project, endpoint):
    project.write("client.py", CLIENT)
    project.write("shop.py", SHOP)
    project.server = endpoint(shop_model)
    project.env |= {"OPENAI_BASE_URL": project.server.url}
    return project


def becomes_a_keyless_gate(project, file, old, new):
    assert project.server.seen == [] and not (project.root / "cassettes").exists()
    project.env["OPENAI_API_KEY"] = KEY
    assert project.record_and_accept("--samples", "3").code == 0
    assert project.server.seen[0].headers["authorization"] == f"Bearer {KEY}"
    project.env.clear()
    assert project.run().code == 0
    edit(project, file, old, new)
    assert project.run().code == 1


@pytest.mark.parametrize(
    ("words", "app"),
    [
        (["python", "shop.py"], {"run": ["python", "shop.py"]}),
        (["shop:handle"], {"python": "shop:handle"}),
    ],
)
def test_three_commands_make_a_gate_of_a_command_or_a_function(shop, words, app):
    ran = shop.invary("init", "--input", "Refund A1", "--call", "refund", "--", *words)
    assert f"2 calls to local at {shop.server.origin} (chat), for own" in ran.out
    assert "export OPENAI_API_KEY=...\n  invary run --mode record" in ran.out
    entry = {"base_url": shop.server.url, "model": "own", "api_key_env": "OPENAI_API_KEY"}
    assert read(shop, "invary.yaml") == {"providers": {"local": entry}}
    suite = read(shop, "suites/app.yaml")
    assert (suite["app"], suite["cases"]) == (app, {"first": {"input": "Refund A1"}})
    becomes_a_keyless_gate(shop, "shop.py", "['cents']", "['amount']")


def test_only_the_tests_that_call_a_model_become_cases(shop):
    shop.write("tests/test_all.py", "import shop\ndef test_it(): assert '1250' in shop.handle('x')")
    shop.write("tests/test_broken.py", "import no_such_package")
    shop.write("tests/test_units.py", "def test_unit(): ...")
    mixed = "import shop\ndef test_asks(): shop.ask('x')\ndef test_asks_nobody(): ..."
    shop.write("tests/test_mixed.py", mixed)
    shop.env |= NO_PLUGINS["env"]
    ran = shop.invary("init", "--", "python", "-m", "pytest", "-x", "tests", "-m", "not slow")
    assert "2 of 4 tests call a model" in ran.out and "left out: tests/test_broken.py." in ran.out
    assert "| ModuleNotFoundError: No module named 'no_such_package'" in ran.out
    chosen = ["tests/test_all.py", "tests/test_mixed.py::test_asks"]
    assert read(shop, "suites/tests.yaml")["pytest"] == ["-x", "-m", "not slow", *chosen]
    assert not (shop.root / ".pytest_cache").exists()
    becomes_a_keyless_gate(shop, "shop.py", "['cents']", "['amount']")


def test_a_team_with_cassettes_gets_its_gate_with_no_key(project):
    def recorded(uri, body):
        request = {"method": "POST", "uri": uri, "headers": {}, "body": "{}"}
        response = {"status": {"code": 200, "message": "OK"}, "headers": {}}
        return {"request": request, "response": response | {"body": {"string": json.dumps(body)}}}

    calls = [
        recorded("http://llm.example.test/v1/chat/completions", completion(says("recorded"))),
        recorded("http://search.example.test/find", {"hits": 1}),
    ]
    project.write("theirs.yaml", {"version": 1, "interactions": calls})
    project.write("net.py", POST)
    test = """
        import vcr
        from net import chat, post
        @vcr.use_cassette("theirs.yaml")
        def test_it():
            assert chat("http://llm.example.test/v1", None)["content"] == "recorded"
            assert post("http://search.example.test/find", {})["hits"]
    """
    project.write("test_it.py", test)
    ran = project.invary("init", "--", "python", "-m", "pytest", env=NO_PLUGINS["env"])
    assert "search.example.test, which your cassettes answer" in ran.out
    assert "needs no key" in ran.out and "--mode record" not in ran.out
    assert project.run().code == 0


def test_it_learns_keys_settings_and_hosts_and_writes_no_secret(project, endpoint):
    own = endpoint(lambda _: says("ok"))
    project.write("net.py", POST)
    project.write(
        "bot.py",
        """
        from net import *
        os.environ["DB_PASSWORD"], os.getenv("UNSET_SETTING"), os.getenv("TRACE_API_KEY")
        assert "made-up" not in os.environ["LLM_TOKEN"]
        tools = [{"type": "function", "function": {"name": "search"}}]
        if chat(os.environ["LLM_URL"], os.environ["LLM_TOKEN"], tools=tools)["tool_calls"]:
            key = os.environ["SEARCH_" + "API_KEY"]
            post("https://search.example.test/messages", {"q": 1}, key)
        post(os.environ["OWN_URL"] + "/orders", {})
        """,
    )
    project.write(".env", f"LLM_URL=https://llm.example.test/v1\nLLM_TOKEN={KEY}\nTIER=gold")
    given = {"DB_PASSWORD": "tr0ub4dor-3", "OWN_URL": own.origin, "UNRELATED": "setting"}
    ran = project.invary("init", "--workflows", "--call=search", "--", "python bot.py", env=given)
    assert "again  with a dummy in SEARCH_API_KEY\n" in ran.out and "your own service" in ran.out
    assert [seen.path for seen in own.seen] == ["/orders"]
    assert read(project, "invary.yaml")["providers"]["llm"]["api_key_env"] == "LLM_TOKEN"
    app = read(project, "suites/app.yaml")["app"]
    assert app["hosts"] == {"search.example.test": "record"}
    assert app["env"] == {
        "DB_PASSWORD": {"env": "DB_PASSWORD"},
        "LLM_URL": "https://llm.example.test/v1",
        "OWN_URL": own.origin,
        "SEARCH_API_KEY": {"env": "SEARCH_API_KEY", "default": "not-a-real-key"},
        "TIER": "gold",
    }
    assert "add repository secrets: LLM_TOKEN, SEARCH_API_KEY" in ran.out
    assert "secrets: LLM_TOKEN, SEARCH_API_KEY" in project.invary("init", "--workflows").out
    assert project.invary("validate").code == 0


def test_a_server_that_the_command_starts_is_no_provider_and_one_that_was_there_is(
    project, endpoint
):
    older = endpoint(lambda _: says("ok"))
    mock = """
        import http.server, threading
        from net import *
        class Mock(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.wfile.write(b'HTTP/1.0 200 OK\\r\\n\\r\\n{"choices": [{"message": "mocked"}]}')
        server = http.server.HTTPServer(("127.0.0.1", 0), Mock)
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert chat(f"http://127.0.0.1:{server.server_port}/v1", None) == "mocked"
        chat(sys.argv[1], None)
    """
    project.write("net.py", POST)
    project.write("bot.py", mock)
    project.invary("init", "--", "python", "bot.py", older.url)
    entry = {"base_url": older.url, "model": "own"}
    assert (read(project, "invary.yaml")["providers"], older.seen) == ({"local": entry}, [])


def test_a_tool_that_hides_its_error_is_given_the_keys_that_the_project_documents(project):
    code = """
        from net import *
        LLM, tools = "http://llm.example.test/v1", [{"type": "function", "function": {"name": "f"}}]
        turn = chat(LLM, "any", tools=tools)
        key = dict(os.environ).get("SEARCH_KEY")
        result = str(post("http://search.example.test/", {}, key)) if key else "An error."
        chat(LLM, "any", messages=[turn, {"role": "tool", "content": result}])
    """
    project.write("net.py", POST)
    project.write("bot.py", code)
    project.write(".env.example", "SEARCH_KEY=\n")
    assert "export SEARCH_KEY=" in project.invary("init", "--call=f", "--", "python", "bot.py").out


def test_no_tool_runs_and_the_suite_is_ready_for_its_hosts_and_keys(project):
    code = """
        from net import *
        tools = [{"type": "function", "function": {"name": "transfer"}}]
        if chat("http://llm.example.test/v1", "any", tools=tools).get("tool_calls"):
            open("transferred", "w")
            import langchain_finder
    """
    project.write("net.py", POST)
    project.write("bot.py", code)
    project.write(".env.example", "BANK_KEY=\nDEEPSEEK_API_KEY=\n")
    keys = dict.fromkeys(["FINDER_API_KEY", "UNRELATED_API_KEY"], KEY)
    ran = project.invary("init", "--workflows", "--", "python", "bot.py", env=keys)
    assert "No reply called transfer" in ran.out and not (project.root / "transferred").exists()
    app = read(project, "suites/app.yaml")["app"]
    assert app["hosts"] == {"*": "record"}
    passed = [name for name, own in app["env"].items() if "default" in own]
    assert passed == ["BANK_KEY", "FINDER_API_KEY"] and ran.out.endswith(", ".join(passed) + "\n")


def test_a_command_that_is_busy_gets_more_time(shop):
    busy = "import shop, time\nend = time.monotonic() + 3\nwhile time.monotonic() < end: pass"
    shop.write("slow.py", f"{busy}\nshop.ask('x')")
    assert shop.invary("init", "--timeout", "2", "--", "python", "slow.py").code == 0


def test_a_passed_variable_has_its_default_only_where_it_is_not_set(shop):
    shop.providers(p=shop.server, samples=1)
    shop.write("bot.py", "import client, os\nclient.ask('x')\nprint(os.environ['TIER'])")
    app = {"run": "python bot.py", "env": {"TIER": {"env": "TIER", "default": "none"}}}
    cases = {"c": {"input": "x", "assert": [{"equals": "gold"}]}}
    shop.write("suites/app.yaml", {"kind": "contract", "app": app, "cases": cases})
    assert shop.run("--mode", "live", env={"TIER": "gold"}).code == 0
    assert "none" in shop.run("--mode", "live").result()["findings"][0]["evidence"]


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        ('"http://llm.example.test/v1"', "LLM_KEY"),
        (
            '"http://%s.example.test/v1" % ("other" if os.getenv("LLM_KEY") else "llm")',
            "OPENAI_API_KEY",
        ),
    ],
)
def test_a_key_that_the_sdk_fell_back_on_is_not_taken_for_the_providers(project, base, expected):
    key = 'os.getenv("LLM_KEY") or os.environ["OPENAI_API_KEY"]'
    project.write("bot.py", f"{POST}\nchat({base}, {key})")
    project.invary("init", "--", "python", "bot.py")
    assert read(project, "invary.yaml")["providers"]["llm"]["api_key_env"] == expected


def test_with_no_model_call_it_shows_the_log_and_writes_nothing(project):
    project.write(
        "bot.py", "import os\nprint('with', os.environ['DB_PASSWORD'])\nexit('no REGION')"
    )
    ran = project.invary("init", "--", "python", "bot.py", env={"DB_PASSWORD": "tr0ub4dor-3"})
    assert ran.code == 2 and "made no model call, and ended with exit code 1" in ran.err
    assert "| no REGION" in ran.err and "tr0ub4dor" not in ran.text
    assert [path.name for path in project.root.iterdir()] == ["bot.py"]
    assert "holds an API key" in project.invary("init", "--", "bot", "sk-" + "a1B2" * 8).err
    assert "`no-such-program` cannot be started" in project.invary("init", "no-such-program").err


def test_a_command_that_never_ends_gets_its_provider_and_no_suite(shop):
    stops = "import os, shop, signal, time\nshop.ask('x')\nos.kill(os.getppid(), signal.SIGINT)"
    shop.write("server.py", f"{stops}\ntime.sleep(600)")
    ran = shop.invary("init", "--", "python", "server.py")
    assert ran.code == 2 and "was not seen to listen" in ran.out
    assert list(read(shop, "invary.yaml")["providers"]) == ["local"]
    assert shop.invary("init", "--", "shop:handle").code == 0
    assert read(shop, "suites/app.yaml")["app"]["python"] == "shop:handle"
    idle = shop.invary("init", "--timeout", "0.1", "--", "sleep", "600")
    assert idle.code == 2 and "A server calls the model only when it is asked" in idle.err


@pytest.mark.parametrize("is_edited", [False, True])
def test_it_follows_a_bare_init_and_overwrites_nothing(shop, is_edited):
    assert "invary init -- shop:handle" in shop.invary("init").out
    for name in ("invary.yaml", "suites/app.yaml") if is_edited else ():
        shop.write(name, "# mine\n")
    before = shop.snapshot(".")
    ran = shop.invary("init", "--", "shop:handle")
    assert before.items() <= shop.snapshot(".").items()
    assert (
        ("Add this under `providers:`" in ran.out) == ("To use this suite" in ran.out) == is_edited
    )
    assert (shop.invary("validate").code == 0) != is_edited


def test_a_named_provider_stands_in_for_the_one_that_was_called(project, endpoint):
    server = endpoint(lambda _: says("ok"))
    project.write("bot.py", f'{POST}\nchat("http://llm.example.test/v1", "any")')
    project.invary("init", "--base-url", server.url, "--model", "m", "--", "python", "bot.py")
    assert project.run("--mode", "live", "--samples", "1").code == 0
    assert server.seen[0].body["model"] == "m"


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_another_runners_tests_are_read_from_junit_and_its_workflows_install_node(shop):
    shop.write(
        "bot.test.mjs",
        """
        const body = JSON.stringify({ model: "own", messages: [{ role: "user", content: "Hi" }] });
        const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
        const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
        (await (await fetch(url, { method: "POST", body, headers })).json()).choices[0].message;
        """,
    )
    shop.write("package.json", {})
    shop.write("package-lock.json", {})
    ran = shop.invary("init", "--workflows", "--", "node", "--test")
    assert read(shop, "suites/tests.yaml")["junit"] == ".invary/junit.xml", ran.text
    steps = read(shop, ".github/workflows/invary.yml")["jobs"]["invary"]["steps"]
    assert (steps[2]["uses"], steps[3]["run"]) == ("actions/setup-node@v7", "npm ci\n")
    shop.env["OPENAI_API_KEY"] = KEY
    assert shop.run("--mode", "record", "--samples", "1").code == 0


def test_the_end_of_a_long_log_shows_no_part_of_a_secret(project):
    password = "Zq81-made-up-Xw7Kd93mPv02"
    project.write("dump.py", "import os\nprint(os.environ['DB_PASSWORD'], 'x' * 19_980)")
    ran = project.invary("init", "--", "python", "dump.py", env={"DB_PASSWORD": password})
    assert ran.code == 2 and "The end of its log" in ran.text and password[-12:] not in ran.text

import subprocess

import pytest

from invary_ci.calls.secrets import Secrets
from invary_ci.common.secret_rules import (
    SHAPES,
    is_named_secret,
    is_secret_name,
    secrets_in,
    tokens_in,
)

SECRET = """DB_PASSWORD_PROD API_KEY_2 SECRET_KEY_BASE DB_PASS DB_PWD MYSQL_PWD PGPASSWORD APIKEY
AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID STRIPE_KEY S3_SECRET_KEY SLACK_WEBHOOK_URL GH_PAT
npm_config_authToken"""
OTHER = """PARTITION_KEY SORT_KEY CACHE_KEY S3_KEY PUBLIC_KEY JIRA_PROJECT_KEY IDEMPOTENCY_KEY
EOS_TOKEN MAX_TOKENS TOKENIZER_MODEL TOKEN_URL AUTH_URL SECRET_NAME PASSWORD_FILE PASS_RATE PATH
KEYBOARD COMPASS AUTHOR SSH_AUTH_SOCK PWD OLDPWD"""


@pytest.mark.parametrize("name", SECRET.split())
def test_the_words_of_a_name_say_that_it_is_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", OTHER.split())
def test_other_words_or_parts_of_words_do_not(name):
    assert not is_secret_name(name)


RANDOM = "Xk3mPq9ZtR7vLw2NbY8cHd5F"  # made up, like every token here


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DB_PASS", "CorrectHorse", "CorrectHorse"),
        ("DATABASE_URL", "postgres://app:p%40ss-w0rd@db/shop", "p@ss-w0rd"),
        ("STORE", "Server=db;Password=tr0ub4dor-3;Port=1", "tr0ub4dor-3"),
        ("SEARCH", "https://search.test/?api_key=tr0ub4dor-3&page=1", "tr0ub4dor-3"),
        ("NOTIFY_URL", f"https://hooks.test/services/T0/{RANDOM}", RANDOM),
        ("SENTRY_DSN", f"https://{'0a' * 16}@errors.test/1", "0a" * 16),
        ("WEBHOOK_URL", "https://hooks.test/in/made-up-7", "in/made-up-7"),
        ("AUTHORIZATION", "Bearer made-up-7", "made-up-7"),
        ("STRIPE", f"sk_live_{RANDOM}", f"sk_live_{RANDOM}"),
        ("VENDOR", RANDOM, RANDOM),
        ("PROMPT_KEY", "9f2c41ab", "9f2c41ab"),
        ("MAIL_KEY", "abcd efgh ijkl mnop", "abcd efgh ijkl mnop"),
        ("MAIL_KEY", "our-secret-1", "our-secret-1"),
        ("SIGNING_KEY", "open-sesame", "open-sesame"),
        ("SESSION_ID", "open-sesame", "open-sesame"),
    ],
)
def test_a_name_or_a_value_says_that_it_is_secret(name, value, secret):
    assert secret in [own for _, own in secrets_in(name, value, is_named_secret(name, value))]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY", "test"),
        ("DB_PASSWORD", "postgres"),
        ("DB_PASSWORD", "12345678"),
        ("DATABASE_URL", "postgres://postgres:postgres@db/shop"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("AUTH_URL", "https://login.test/oauth/token"),
        ("ASSISTANT_ID", f"asst_{RANDOM}"),
        ("PUBLIC_KEY", RANDOM),
        ("MODEL", "meta-llama/Meta-Llama-3.1-70B-Instruct"),
        ("PROMPT_KEY", "billing-v2"),
        ("TEMPLATE_KEY", "support/refundPolicy"),
        ("EMAIL_SIGNATURE", "Kind regards, the support team"),
        ("COMMIT", "0a" * 20),
    ],
)
def test_a_placeholder_or_a_setting_is_none(name, value):
    assert not list(secrets_in(name, value, is_named_secret(name, value)))


@pytest.mark.parametrize(
    "text",
    [
        f"task-{RANDOM} and risk_{RANDOM}",
        "sk-learn-pipelines-for-2024-and-later",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "sk-" + "x" * 40 + "1",
        "postgres://app:${DB_PASSWORD}@db and redis://:your-password-1@cache",
        "http://localhost:8080/users/@someone",
    ],
)
def test_a_word_or_an_example_is_no_token(text):
    assert not list(tokens_in(text))


@pytest.mark.parametrize("shape", [each for each in SHAPES if each.name == each.start])
def test_a_stand_in_has_the_shape_of_its_token(shape):
    assert list(tokens_in(f"it is {shape.stand_in}.")) == [(shape, shape.stand_in)]


@pytest.mark.parametrize(
    ("variable", "text", "stored"),
    [
        ("DB_PASSWORD=hunter2", "with hunter2.", "with [redacted:DB_PASSWORD]."),
        ("DB_PASS=walrus", "a\\nwalrus, walruses", "a\\n[redacted:DB_PASS], walruses"),
        ("APP_SECRET=48213975", "48213975 148213975", "[redacted:APP_SECRET] 148213975"),
        ("DB=mysql://app:sunshine@db", "app:sunshine@db", "app:[redacted:DB.password]@db"),
        ("DB_PASSWORD=postgres", "in postgres", "in postgres"),
        ("MAX_TOKEN=128000", "128000", "128000"),
        ("FIRST_PASS=summary", "a summary", "a summary"),  # the code spells it out
    ],
)
def test_a_weak_password_is_redacted_where_it_stands_alone(tmp_path, variable, text, stored):
    (tmp_path / ".env").write_text(variable)
    (tmp_path / "shop.py").write_text("PASSES = ['summary']")
    for words in (["init"], ["add", "--force", "."]):
        subprocess.run(["git", *words], cwd=tmp_path, check=True, capture_output=True)
    assert Secrets(tmp_path).redact(text) == stored

import pytest

from invary_ci.common.secret_rules import is_secret_name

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

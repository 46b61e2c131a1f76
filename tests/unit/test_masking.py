"""Which values count as secrets, and the forms in which they are found."""

import random

import pytest

from mdtest.secrets import MASK, Secrets, new_token


def masking(**variables):
    secrets = Secrets()
    secrets.add_variables(variables)
    return secrets


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_REGION", "us-east-1"),
        ("AWS_DEFAULT_REGION", "us-gov-west-1"),
        ("CLOUD_ML_REGION", "northamerica-northeast1"),
        ("ZONE", "europe-west4-a"),
        ("AZURE_LOCATION", "westeurope"),
        ("NODE_ENV", "production"),
        ("NEW_CHECKOUT", "Disabled"),
        ("LOG_LEVEL", "CRITICAL"),
        ("LANG", "en_US.UTF-8"),
        ("TZ", "America/New_York"),
    ],
)
def test_a_region_a_switch_or_a_locale_is_no_secret(name, value):
    assert masking(**{name: value}).within(f"it is {value}") == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_LOGIN", "us-east-1"),
        ("SECRET_LOCATION", "westeurope"),
        ("DB_PASSWORD", "disabled"),
        ("AWS_REGION", "Zx81-kQ7p-33ab"),
        ("OZONE", "us-east-1"),
        ("BACKUP_LOCATION", "s3://bucket/path"),
        ("APP_ENV", "production\nhunter2hunter2"),
        ("ANYTHING", "12345678"),
    ],
)
def test_a_value_is_secret_unless_both_its_name_and_its_form_say_otherwise(name, value):
    assert masking(**{name: value}).mask(f"it is {value}").split("\n")[0] == f"it is {MASK}"


def test_a_public_value_stays_secret_if_another_variable_holds_it():
    assert masking(NODE_ENV="production", PASSWORD="production").mask("production") == MASK


@pytest.mark.parametrize(
    ("url", "shown", "masked"),
    [
        ("postgres://app:s3cr3tword@db/x", "password s3cr3tword", "password ***"),
        ("postgres://app:s3cr3tword@db/x", "pg://app:s3cr3tword@db/x", "pg://app:***@db/x"),
        ("redis://:hunter2@cache", "AUTH hunter2", "AUTH ***"),
        ("mysql://app:p%40ss%2Fword@db", "p@ss/word", "***"),
        ("mysql://app:p@ssword1@db", "p@ssword1", "***"),
        ("mysql://app:pass/word1@db", "pass/word1", "***"),
        ("jdbc:postgresql://db/x?user=a&password=s3cr3tword&ssl=1", "s3cr3tword", "***"),
        ("amqp://a:first-one@x,amqp://a:second-one@y", "first-one second-one", "*** ***"),
        ("postgres://app:test@db/x", "a test of pg://app:test@db", "a test of pg://app***db"),
        ("postgres://postgres:postgres@db", "postgres is up", "postgres is up"),
    ],
)
def test_the_password_of_a_url_is_a_secret_of_its_own(url, shown, masked):
    assert masking(DATABASE_URL=url).mask(shown) == masked


GAPS = ["\n", "\r\n", "  \n    ", " \\\n  ", "\x1b[1;31m", "\x1b[m\x1b[K", r"\u001b[0m", "\x1b(B"]


@pytest.mark.parametrize(
    "secret", ["hunter2hunter", "sk-ant-Zx81kQ7p33abZx81kQ7p99", "a b/c d e f"]
)
def test_a_secret_is_masked_wherever_colours_and_line_breaks_interrupt_it(secret):
    secrets, chance = masking(TOKEN=secret), random.Random(17)
    for _ in range(200):
        broken = list(secret)
        for place in sorted(chance.sample(range(1, len(secret)), chance.randint(1, 4)))[::-1]:
            broken.insert(place, chance.choice(GAPS))
        before, after = f"one{chance.choice(GAPS)}(", f"){chance.choice(GAPS)}two"
        text, lines = before + "".join(broken) + after, "".join(broken).count("\n") + 1
        assert secrets.mask(text) == before + "\n".join([MASK] * lines) + after
        assert secrets.mask_bytes(text.encode()).decode().replace("*", "") == before + after


def test_an_attempts_token_is_masked_without_being_added():
    token = new_token()
    assert token != new_token()
    assert Secrets().mask(f"{token}, {token[:30]}\n{token[30:]}.") == "***, ***\n***."

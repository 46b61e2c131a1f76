"""Which values count as secrets, and the forms in which they are found."""

import pytest

from mdtest.secrets import MASK, Secrets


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
    assert masking(**{name: value}).mask(f"it is {value}") == f"it is {MASK}"


def test_a_public_value_stays_secret_if_another_variable_holds_it():
    assert masking(NODE_ENV="production", PASSWORD="production").mask("production") == MASK

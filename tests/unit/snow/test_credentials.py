"""The devices' credentials are read however their files were saved, and no error quotes them."""

from base64 import b64decode

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.credentials import (
    CA_VARIABLE,
    CREDENTIALS_VARIABLE,
    Login,
    read_credentials,
    secret_data_of,
)

# The secret key has characters that mean something in an INI file. No message may hold its "hush".
CLEAN = "[127.0.0.1]\naws_access_key_id = id\naws_secret_access_key = hush#=\nregion = snow\n"


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The path of one file, which both variables name."""
    for variable in (CREDENTIALS_VARIABLE, CA_VARIABLE):
        monkeypatch.setenv(variable, str(tmp_path / "file"))
    return tmp_path / "file"


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_the_secret_holds_the_clean_file_however_it_was_saved(file, encoding, newline):
    file.write_text(CLEAN, encoding, newline=newline)
    data = read_credentials().secret_data()
    assert [b64decode(b64decode(value)) for value in data.values()] == [CLEAN.encode()] * 2


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("= id", "= id  # rack 4").replace("]", "] ; first"),
        CLEAN.replace("= id", '= "id"').replace("hush#=", "'hush#='"),
        f"[default]\nregion = eu-west-1\n\ufeff{CLEAN}",
    ],
)
def test_comments_quotes_and_other_sections_are_no_part_of_a_login(file, text):
    file.write_text(text, "utf-8")
    assert read_credentials().logins() == {"127.0.0.1": Login("id", "hush#=")}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("aws_secret_access_key = hush", "not an INI file: see line 1"),
        (f"{CLEAN}hush", "not an INI file: see line 5"),
        (f"# Gerät\n{CLEAN}", "not UTF-8 or UTF-16"),
        (CLEAN.replace("127.0.0.1", "default"), "no section named by a device's IP"),
        (CLEAN.replace("= id", "="), "aws_access_key_id of 127.0.0.1 is missing"),
        (CLEAN.replace("region", " region"), "aws_secret_access_key of 127.0.0.1 is not one word"),
        ("hush" * 70_000, "larger than the limit"),
    ],
    ids=["empty", "no section", "stray line", "latin-1", "no device", "no key", "continued line", "too large"],
)
def test_a_bad_credentials_file_is_named_and_not_quoted(file, content, words):
    file.write_text(content, "latin-1")
    with pytest.raises(InvalidInput, match=words) as refusal:
        read_credentials().logins()
    assert CREDENTIALS_VARIABLE in str(refusal.value)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("variable", [CREDENTIALS_VARIABLE, CA_VARIABLE])
def test_an_unset_variable_is_named(file, monkeypatch, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(InvalidInput, match=f"^{variable} must be set"):
        read_credentials()


@pytest.mark.parametrize(("present", "missing"), [("credentials", "ca-bundle"), ("ca-bundle", "credentials")])
def test_a_source_secret_needs_both_keys(present, missing):
    with pytest.raises(InvalidInput, match=f"no key {missing}"):
        secret_data_of({"metadata": {"name": "source"}, "data": {present: "YQ=="}})

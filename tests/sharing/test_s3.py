"""S3: regions, forms of URL and credentials, against MinIO and against mocks of AWS."""

import json
import re
from urllib.parse import unquote

import pytest

import daemons
from remotes import builds_with_one_warning, is_fetched, without_network_settings
from server import Server
from support import script, write

ROLE = "arn:aws:iam::123456789012:role/builder"
KEYS = {"AccessKeyId": "ASIAOFTHEROLE000", "SecretAccessKey": "hidden"}
KEYS["Expiration"] = "2099-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def mock(tmp_path, monkeypatch):
    """Stands in for S3."""
    without_network_settings(monkeypatch, tmp_path)
    with Server(tmp_path / "served") as server:
        server.target = ""
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        monkeypatch.setenv("FERRULE_REMOTE_CACHE", "s3://builds")
        monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
        yield server


@pytest.fixture
def roles(tmp_path, monkeypatch):
    """Stands in for STS, and for a container's and an instance's services."""

    def answer(handler):
        if action := re.search("Action=(\\w+)", handler.path):
            fields = {**KEYS, "SessionToken": "session"}.items()
            text = "".join(f"<{name}>{value}</{name}>" for name, value in fields)
            for name in "Credentials", f"{action[1]}Result", f"{action[1]}Response":
                text = f"<{name}>{text}</{name}>"
            return 200, text, {}
        if handler.path.endswith(("/token", "/security-credentials/")):
            return 200, "builder", {}
        return 200, json.dumps({**KEYS, "Token": "session", "Code": "Success"}), {}

    with Server(tmp_path) as server:
        server.fault, server.target = answer, ""
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        # A request that is meant for AWS itself ends here.
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{daemons.free_port()}")
        write(tmp_path / "token", "identity\n")
        yield server


def s3_error(status, code, **headers):
    return status, f"<Error><Code>{code}</Code></Error>", headers


def test_a_profile_a_virtual_host_and_a_wrong_region_with_minio(
    mock, project, tmp_path, monkeypatch
):
    site = {"MINIO_DOMAIN": "s3.invalid", "MINIO_SITE_REGION": "eu-west-1"}
    with daemons.minio(tmp_path / "minio", **site) as variables:
        endpoint = variables.pop("AWS_ENDPOINT_URL").replace("127.0.0.1", "s3.invalid")
        keys = "".join(f"{name.lower()} = {value}\n" for name, value in variables.items())
        write(tmp_path / ".aws/credentials", f"[default]\naws_access_key_id = x\n[team]\n{keys}")
        config = "[profile team]\nregion = us-west-2\ns3 =\n  addressing_style = virtual\n"
        config += f"services = own\n[services own]\ns3 =\n  endpoint_url = {endpoint}\n"
        write(tmp_path / ".aws/config", config)
        monkeypatch.setenv("AWS_PROFILE", "team")
        monkeypatch.setenv("FERRULE_REMOTE_TRUST_NETWORK", "1")
        monkeypatch.setenv("HTTP_PROXY", mock.url)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{daemons.free_port()}")
        monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
        assert [is_fetched(project, monkeypatch) for _ in range(2)] == [False, True]
        assert {path.split(":")[0] for path, _ in mock.requests} == {"builds.s3.invalid"}
        monkeypatch.setenv("AWS_S3_ADDRESSING_STYLE", "path")
        assert is_fetched(project, monkeypatch) and mock.requests[-1][0].startswith("s3.invalid")


def test_a_service_that_refuses_the_path_style(mock, project, tmp_path, monkeypatch):
    refusal = s3_error(403, "SecondLevelDomainForbidden")
    mock.fault = lambda it: None if it.headers["Host"].startswith("builds.") else refusal
    with Server(tmp_path) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("FERRULE_REMOTE_TRUST_NETWORK", "1")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", mock.url.replace("127.0.0.1", "s3.invalid"))
        project.build()
    assert mock.uploads and all(path.startswith("/v1/") for path, _ in mock.uploads)


def test_a_region_that_the_endpoint_does_not_serve_is_named(mock, project):
    mock.fault = lambda _: s3_error(
        301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"}
    )
    builds_with_one_warning(project, "in the region eu-west-1. Set AWS_REGION and AWS_ENDPOINT")
    assert len(mock.requests) == 2


@pytest.mark.parametrize(
    "variables, profile, sent",
    [
        (
            {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": ROLE},
            "",
            "WebIdentityToken=identity&",
        ),
        ({}, f"role_arn = {ROLE}\nweb_identity_token_file = token", "WebIdentityToken=identity&"),
        (
            {},
            f"role_arn = {ROLE}\nsource_profile = base\n"
            "[profile base]\naws_access_key_id = BASE\naws_secret_access_key = hidden",
            "Credential=BASE/",
        ),
        (
            {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": "{}/pod",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "token",
            },
            "",
            "('/pod', 'identity')",
        ),
        ({"AWS_EC2_METADATA_DISABLED": "false"}, "", "security-credentials/builder"),
        ({}, "credential_process = ./helper", ""),
    ],
)
def test_roles(variables, profile, sent, mock, roles, project, tmp_path, monkeypatch):
    output = json.dumps({**KEYS, "Version": 1, "SessionToken": "session"})
    script(tmp_path / "helper", f"echo signing in >&2; echo '{output}'")
    write(tmp_path / ".aws/config", f"[default]\n{profile}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(roles.url))
    project.build()
    assert mock.uploads and sent in str(roles.requests) and len(roles.requests) <= 2
    for path, _ in mock.requests + mock.uploads:
        assert f"Credential={KEYS['AccessKeyId']}/" in unquote(path) and "Token=session" in path


@pytest.mark.parametrize("other", [None, "second"])
def test_the_default_profile_comes_first_as_in_botocore(
    other, mock, project, tmp_path, monkeypatch
):
    profile = "[{0}]\naws_access_key_id = {0}\naws_secret_access_key = hidden\n".format
    write(tmp_path / ".aws/credentials", "".join(map(profile, ["default", "first", "second"])))
    monkeypatch.setenv("AWS_DEFAULT_PROFILE", "first")
    if other:
        monkeypatch.setenv("AWS_PROFILE", other)
    project.build()
    assert mock.uploads and all("Credential=first/" in unquote(path) for path, _ in mock.uploads)


def test_the_metadata_address_is_not_asked_by_default(mock, roles, project):
    project.build()
    assert mock.uploads and "Credential" not in str(mock.uploads)
    assert not roles.requests and not roles.uploads


@pytest.mark.parametrize(
    "name, value, pattern",
    [
        ("AWS_PROFILE", "typo", "AWS_PROFILE is `typo`"),
        ("AWS_CONFIG_FILE", "broken", "no AWS profile can be read"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "{}", "FULL_URI gives no credentials.*refused"),
    ],
)
def test_credentials_that_cannot_be_had_are_named(
    name, value, pattern, mock, project, tmp_path, monkeypatch
):
    write(tmp_path / "broken", "[default")
    monkeypatch.setenv(name, value.format(f"http://127.0.0.1:{daemons.free_port()}"))
    builds_with_one_warning(project, pattern)
    assert not mock.requests

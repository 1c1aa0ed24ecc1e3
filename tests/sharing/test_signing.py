"""Ed25519 signatures on shared entries and bundles, with keys that OpenSSL made."""

import zipfile
import zlib
from pathlib import Path

import pytest

from remotes import builds_with_one_warning
from support import ask_ferrule, files_in, need_program, run, run_ferrule, write

NOT_SIGNED, NOT_TRUSTED = "not signed with a key", "signed with a key that is not trusted"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder, openssl = tmp_path_factory.mktemp("keys"), need_program("openssl")
    for name, algorithm in (
        ("ci", "ed25519"),
        ("old", "ed25519"),
        ("stranger", "ed25519"),
        ("other", "ed448"),
    ):
        run(openssl, "genpkey", "-algorithm", algorithm, "-out", folder / name)
        run(openssl, "pkey", "-in", folder / name, "-pubout", "-out", folder / f"{name}.pub")
    old, ci = ((folder / f"{name}.pub").read_bytes() for name in ("old", "ci"))
    write(
        folder / "trusted",
        (b"\xef\xbb\xbf# cl\xe9\n" + old + b"CI:\n" + ci).replace(b"\n", b"\r\n"),
    )
    return folder


@pytest.fixture
def machine(keys, elsewhere, tmp_path, monkeypatch):
    """Moves to a machine with an empty cache and these keys, and gives its project."""
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))

    def move(signs="", trusts="", writes=""):
        for name, file in ("FERRULE_SIGNING_KEY", signs), ("FERRULE_TRUSTED_KEYS", trusts):
            monkeypatch.delenv(name, raising=False)
            if file:
                monkeypatch.setenv(name, str(keys / file))
        monkeypatch.setenv("FERRULE_REMOTE_WRITE", writes)
        return elsewhere()

    return move


@pytest.mark.parametrize("secret", ["", "also a secret"])
def test_a_signed_entry_serves_those_who_trust_it_or_name_no_key(machine, secret, monkeypatch):
    if secret:
        monkeypatch.setenv("FERRULE_REMOTE_SECRET", secret)
    machine(signs="ci", writes="1").build()
    for settings in {"trusts": "trusted"}, {"signs": "ci"}, {}:
        project = machine(**settings)
        assert project.build().cached and project.value() == 1


@pytest.mark.parametrize(("signer", "problem"), [("", NOT_SIGNED), ("stranger", NOT_TRUSTED)])
def test_any_other_entry_is_a_miss_with_a_warning(machine, signer, problem):
    machine(signs=signer, writes="1").build()
    builds_with_one_warning(machine(trusts="trusted"), problem)


def test_a_signature_covers_its_record_which_a_released_reader_still_finds(machine, tmp_path):
    machine(signs="ci", writes="1").build()
    (entry,) = files_in(tmp_path / "shared/v1/extensions")
    start, body, stream = entry.read_bytes()[:48], entry.read_bytes()[48:], zlib.decompressobj()
    record = stream.decompress(body)
    assert start == b"ferrule entry 1\n" + bytes(32)
    assert stream.unused_data[64:] == b"ferrule entry signature 1\n"
    entry.write_bytes(start + zlib.compress(record, 0) + stream.unused_data)
    assert machine().build().cached
    builds_with_one_warning(machine(trusts="trusted"), NOT_TRUSTED)


def test_a_signer_never_signs_what_a_stranger_uploaded(machine):
    stranger = machine(writes="1")
    stranger.header(2)
    stranger.build()
    builds_with_one_warning(machine(signs="ci", writes="1"), NOT_SIGNED)
    reader = machine(trusts="trusted")
    assert reader.build().cached
    reader.header(2)
    assert not reader.build().cached


def test_bundles(machine, tmp_path):
    for signer in "ci", "stranger", "":
        machine(signs=signer).build(cflags=f"-DBY_{signer}")
        ask_ferrule("cache", "export", tmp_path / f"by-{signer}")
    with zipfile.ZipFile(tmp_path / "by-ci") as signed:
        forged = write(tmp_path / "forged", (tmp_path / "by-").read_bytes())
        with zipfile.ZipFile(forged, "a") as archive:
            archive.writestr("signature-v1", signed.read("signature-v1"))

    project = machine(trusts="trusted")
    for name, problem in ("by-", NOT_SIGNED), ("by-stranger", NOT_TRUSTED), ("forged", NOT_TRUSTED):
        done = run_ferrule("cache", "import", tmp_path / name)
        assert done.returncode == 2 and problem in done.stderr
    assert ask_ferrule("cache", "list") == {"extensions": []}
    ask_ferrule("cache", "import", tmp_path / "by-ci")
    assert project.build(cflags="-DBY_ci").cached
    machine()
    assert ask_ferrule("cache", "import", tmp_path / "by-stranger")["extensions"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trusts": "absent"}, "TRUSTED_KEYS must name .* public keys .* cannot be read"),
        ({"trusts": "/etc/passwd"}, "the file has no key"),
        ({"trusts": "other.pub"}, "key 1 in the file is of another kind"),
        ({"trusts": "ci"}, "key 1 in the file is of another kind"),
        ({"signs": "ci.pub"}, "SIGNING_KEY must name .* private keys .* another kind"),
    ],
)
def test_a_bad_key_is_an_error_and_does_not_turn_the_check_off(machine, settings, message):
    with pytest.raises(ValueError, match=message):
        machine(**settings).build()


def test_a_private_key_in_place_of_its_path_is_not_printed(keys, project):
    key = Path(keys / "ci").read_text()
    project.build()
    done = run_ferrule("cache", "export", "bundle", FERRULE_SIGNING_KEY=key)
    assert done.returncode == 2 and "must name a file" in done.stderr
    assert key.splitlines()[1][-20:] not in done.stderr


@pytest.mark.parametrize("value", ["", " \n"])
@pytest.mark.parametrize("name", ["REMOTE_SECRET", "TRUSTED_KEYS", "SIGNING_KEY"])
def test_an_empty_variable_is_refused(name, value, machine, monkeypatch):
    machine(writes="1").build()
    assert run_ferrule("cache", "export", bundle := Path("bundle").absolute()).returncode == 0
    project = machine()
    monkeypatch.setenv(f"FERRULE_{name}", value)
    with pytest.raises(ValueError, match=f"FERRULE_{name} is empty"):
        project.build()
    if "KEY" in name:
        assert f"FERRULE_{name} is empty" in run_ferrule("cache", "import", bundle).stderr

"""Secrets are hidden, and ordinary code is left alone. Every key here is invented, and is put together at run time."""

import json
import subprocess
import sys

import pytest

from trajlab.masking import MASK, mask

RANDOM = "q7Lm2Xw9Rt4Vb8Nc1Zk5Hd3Fg6Js0PyA" * 3


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("DEBUG=1\nDB_PASSWORD={}\nPORT=80", "correcthorse"),
        ("export STRIPE_SECRET_KEY='{}'", "two words"),
        ("PGPASSWORD={} psql", "p@ss;w0rd!"),
        ("aws_secret_access_key = {}", RANDOM[:20] + "/" + RANDOM[:19]),
        ("curl -H 'Authorization: Bearer {}' localhost", RANDOM[:24]),
        ("Authorization: Basic {}", "YWRtaW46aHVudGVyMg=="),
        ("curl -s -u admin:{} localhost", "hunter2"),
        ("postgres://app:{}@db:5432/shop", "p@ss!word"),
        ("redis://:{}@cache", "hunter2"),
        ('{{"api_key": "{}"}}', RANDOM[:16]),
        ('password = "{}"', "hunter2"),
        ("  password: {}\n", "hunter2"),
        ("login --token {} now", RANDOM[:16]),
        ("GET /items?access_token={}&page=2", RANDOM[:16]),
        ("é\n{}.", "AKIA" + RANDOM[:16].upper()),
        ("use {}", "ghp_" + RANDOM[:36]),
        ("use {}", "glpat-" + RANDOM[:20]),
        ("use {}", "sk-proj-" + RANDOM),
        ("use {}", "sk-ant-api03-" + RANDOM),
        ("use {}", "sk_live_" + RANDOM),
        ("use {}", "hf_" + RANDOM[:34]),
        ("use {}", "AIza" + RANDOM[:35]),
        ("use {}", "xoxb-1234-5678-" + RANDOM[:24]),
        ("use {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0." + RANDOM[:43]),
        (
            "-----BEGIN RSA PRIVATE KEY-----\n{}\nok",
            f"{RANDOM[:64]}\n{RANDOM[:64]}\nab==\n-----END RSA PRIVATE KEY-----",
        ),
        ("1\t-----BEGIN OPENSSH PRIVATE KEY-----\n2\t{}\nThe rest was cut.", f"{RANDOM[:64]}\n3\t{RANDOM[:64]}"),
    ],
)
def test_a_secret_is_hidden_once_in_plain_text_and_in_json(template, secret):
    text = template.format(secret)
    expected = template.format(MASK)
    assert mask(text).text == expected
    assert len(mask(text).kinds) == 1
    assert mask(json.dumps(text)).text == json.dumps(expected)
    assert mask(expected) == (expected, ())


@pytest.mark.parametrize(
    "text",
    [
        'password = request.POST["password"]',
        "login(password=password1, token=self.token2)",
        'API_KEY=os.environ["API_KEY"]',
        "API_KEY=$OTHER_KEY TOKEN=${TOKEN} SECRET=<your secret>",
        "PWD=/testbed MAX_TOKEN=4096",
        "def check(password: Optional[str] = None, token: OAuth2Token = None):",
        '{"password": "new_password", "eos_token": "<|im_end|>"}',
        'headers = {"Authorization": f"Bearer {token}"}  # Bearer authentication',
        "https://user:${PASSWORD}@host http://localhost:8000/a@b git@github.com:a/b.git",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 call_q7Lm2Xw9Rt4Vb8Nc1Zk5Hd3F",
        '<div class="sk-toggleable__label-arrow"> task-0123456789abcdefghijklmn',
        'if pem.startswith("-----BEGIN PRIVATE KEY-----"):\n    return load(pem)',
        f'{{"nextPageToken": "{RANDOM}"}} SECRET_KEY="test-secret-key"',
        "half a pair \ud83d",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == (text, ())


def test_the_kinds_come_in_the_order_of_the_text():
    masked = mask(f"mysql://root:hunter2@db \ud83d GITHUB_TOKEN=ghp_{RANDOM[:36]}")
    assert masked.text == f"mysql://root:{MASK}@db \ud83d GITHUB_TOKEN={MASK}"
    assert masked.kinds == ("Password in URL", "GitHub Token")


def test_masking_does_not_silence_later_warnings():
    program = "import warnings; from trajlab.masking import mask; mask('DB_PASSWORD=hunter22'); warnings.warn('seen')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "UserWarning: seen" in done.stderr

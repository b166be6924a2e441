"""Hide the keys and passwords in a text: `mask("DB_PASSWORD=hunter2").text` is `DB_PASSWORD=[MASKED]`.

The providers' patterns and the names that announce a secret come from detect-secrets. Its entropy rules are left out,
since they take every hash and id for a secret, and nothing is verified over the network. RE2 runs the patterns, so the
time is linear in the text, and one pass over a text tells which of them are worth running at all.
"""

import logging
import re
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

MASK = "[MASKED]"
_DISTINCTIVE_LENGTHS = range(7, 500)  # A longer secret is a key block, which is found by its own shape.

# In the text of a JSON string, a line begins after the two characters \n, which make no word boundary.
_WORD_START = r"(?:\b|\\[nrt])"
_QUOTE = r"""\\?["']"""
_ASSIGNED = rf"(?:{_QUOTE})?\]?[ \t]*(?::=|=>|=|:)[ \t]*"

# Keys that detect-secrets does not know. Each pattern only has to match the start of the key.
_MORE_PROVIDERS = {
    "Anthropic API Key": r"sk-ant-[a-z]+\d\d-[\w-]{20}",
    "API Key": r"sk-(?:(?:proj|svcacct|admin|or-v1|lf)-[\w-]{20}|[A-Za-z0-9]{20})",  # OpenAI and its imitators
    "Google API Key": r"AIza[\w-]{35}|ya29\.[\w-]{30}|GOCSPX-[\w-]{20}",
    "GitHub Token": r"github_pat_\w{30}",
    "Groq API Key": r"gsk_[A-Za-z0-9]{40}",
    "Hugging Face Token": r"hf_[A-Za-z0-9]{30}",
    "NPM Token": r"npm_[A-Za-z0-9]{36}",
    "Stripe Access Key": r"(?:[rs]k_test|whsec)_[A-Za-z0-9]{24}",
    "xAI API Key": r"xai-[A-Za-z0-9]{40}",
}
_MORE_NAMES = ("(?:[a-z]+_?)?token", "passphrase", "access_?key", "secret_?key(?:_base)?")
# Such a token marks a place in a list of results, or tells requests apart. It opens nothing.
_NO_CREDENTIAL = re.compile(
    rb"(?:next)?(?:page|next|pagination|continuation|consistency|sync|idempotency)[_-]?token", re.IGNORECASE
)

_AUTHORIZATION = rf"(?i:\bbearer|authorization{_ASSIGNED}(?:{_QUOTE})?(?:basic|token)) +(?P<secret>[\w.~+/=-]{{6,}})"
_URL_PASSWORD = r"""://[^\s:/?#@"'\\]*:(?P<secret>[^\s/"'\\]+)@[\w\[]"""
_CURL_PASSWORD = rf"""\bcurl (?:[^\s|;&]+ +)*?(?:-u|--user) +(?:{_QUOTE})?[\w.@-]+:(?P<secret>[^\s"'\\]+)"""

# Between two lines of a key there may be line numbers, a diff's signs, quotes or escapes, but no words.
_KEY_GAP = r"(?:\\[nrt]|[^A-Za-z])*?"
_PRIVATE_KEY = (
    r"BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-*"
    rf"(?:{_KEY_GAP}(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*)*"
    rf"{_KEY_GAP}(?P<secret>[A-Za-z0-9+/=]{{20,}}(?:{_KEY_GAP}[A-Za-z0-9+/=]{{20,}})*"
    rf"(?:(?:{_KEY_GAP}[A-Za-z0-9+/=]+){{1,2}}{_KEY_GAP}-----END [A-Z0-9 ]*-*)?)"  # the short last lines
)

_PLACEHOLDER = re.compile(
    r"""
      ^ (?: \$[{(A-Za-z_] | [{<\[] | %[(s] | %\w+%$ )   # $KEY, {key}, <key>, [MASKED], %s, %KEY%
    | ^ (?: your | dummy | fake | example | placeholder | redacted )
    | ^ (?: true | false | none | null | nil | undefined | pass | password | passwd | pwd | secret | token ) $
    | ^ (?: foo | bar | test (?: [_-][a-z]+ )* ) $      # test-secret-key
    | ^ [\W_x]* $ | \.\.\.$                             # ****, xxxx, sk-...
    """,
    re.VERBOSE | re.IGNORECASE,
)
_CODE_OR_PATH = re.compile(
    r"""
      ^ [A-Za-z_][\w.]* [(\[]                       # a call or a lookup
    | ^ [A-Za-z_]\w{0,30} (?: \.[A-Za-z_]\w{0,30} )+ [,)]* $   # settings.KEY
    | ^ [A-Za-z_]\w* [,)]+ $                        # a variable as an argument
    | ^ [(=] | ^ [.~]* / [\w.-]* (?: / | $ )        # an expression, or a path
    """,
    re.VERBOSE,
)
_WORDS = re.compile(r"[A-Za-z_.:/-]+(?:\d[A-Za-z_]*)?")  # new_password1, OAuth2Token
_ABOUT_SECRETS = re.compile(r"pass|pwd|secret|token|key|auth", re.IGNORECASE)


class Masked(NamedTuple):
    text: str
    kinds: tuple[str, ...]  # one for each secret that was hidden, in the order of the text


def _is_given(value: str) -> bool:
    """Return whether a value is really there, and is no variable or blank to fill in."""
    return not _PLACEHOLDER.search(value)


def _is_setting(value: str) -> bool:
    """Return whether the value of `NAME=value` is a secret. In an environment file even a plain word is one."""
    is_small_number = value.isdecimal() and len(value) < 6
    return _is_given(value) and not is_small_number and not _CODE_OR_PATH.search(value)


def _is_literal(value: str) -> bool:
    """Return whether a quoted value is a secret, and not a field's name or a test's stand-in such as "new_password"."""
    names_a_secret = _WORDS.fullmatch(value) and _ABOUT_SECRETS.search(value)
    return _is_setting(value) and not names_a_secret and not value.lower().startswith("test")


def _is_random(value: str) -> bool:
    """Return whether a value that could be a word or a variable is a secret, as a mix of letters and digits shows."""
    has_letter = any(character.isalpha() for character in value)
    has_digit = any(character.isdigit() for character in value)
    is_long_and_mixed = len(value) >= 20 and value.isalnum() and not value.islower()
    return has_letter and (has_digit or is_long_and_mixed) and _is_literal(value)


class _Rule(NamedTuple):
    kind: str
    pattern: str  # its group `secret` is what gets hidden
    accepts: Callable[[str], bool] = _is_given


def _import_detect_secrets() -> None:
    """Import the library, and undo its sending of every warning in the process to a log that nobody reads."""
    show_warning = warnings.showwarning
    import_module("detect_secrets")
    if warnings.showwarning is not show_warning:
        logging.captureWarnings(False)


def _provider_rules() -> list[_Rule]:
    _import_detect_secrets()
    from detect_secrets.plugins import (
        aws,
        discord,
        github_token,
        gitlab_token,
        jwt,
        mailchimp,
        openai,
        pypi_token,
        sendgrid,
        slack,
        square_oauth,
        stripe,
        telegram_token,
    )

    # These know a key by its own shape. The library's other detectors need a name beside it, as `_named_rules` do.
    detectors: list[Any] = [
        aws.AWSKeyDetector,
        discord.DiscordBotTokenDetector,
        github_token.GitHubTokenDetector,
        gitlab_token.GitLabTokenDetector,
        jwt.JwtTokenDetector,
        mailchimp.MailchimpDetector,
        openai.OpenAIDetector,
        pypi_token.PypiTokenDetector,
        sendgrid.SendGridDetector,
        slack.SlackDetector,
        square_oauth.SquareOAuthDetector,
        stripe.StripeDetector,
        telegram_token.TelegramBotTokenDetector,
    ]
    shapes = []
    for detector in detectors:
        for expression in detector.denylist:
            if expression.pattern.startswith("aws"):  # This one matches the name as well as the key.
                continue
            # RE2 can neither look ahead nor count to 1024. Both only say where a key ends.
            shape = expression.pattern.removesuffix(r"(?!\w)").replace(",1024}", "}")
            shapes.append((detector.secret_type, shape))
    shapes += _MORE_PROVIDERS.items()
    # A pattern may stop before the key does, so the rest of the word is hidden with it.
    return [_Rule(kind, rf"{_WORD_START}(?P<secret>(?:{shape})[\w-]*)") for kind, shape in shapes]


def _named_rules() -> list[_Rule]:
    """Return the rules for a value whose name, such as `password`, says that it is a secret."""
    from detect_secrets.plugins.keyword import DENYLIST

    names = "|".join((*DENYLIST, *_MORE_NAMES))
    name = "(?i:" + names.replace("_?", "[_-]?") + ")"  # as in api_key, apiKey and X-Api-Key
    variable = f"(?:{names.upper()}|_KEY|_PASS|_PW|_AUTH)"
    kind = "Secret Keyword"
    return [
        _Rule(kind, rf"""{variable}=(?P<secret>(?:[^\s"'`\\;&]|[;&][^\s"'`\\;&])+)""", _is_setting),
        _Rule(kind, rf"""{variable}={_QUOTE}(?P<secret>[^\s"'\\][^\n"'\\]*){_QUOTE}""", _is_setting),
        _Rule(kind, rf"""{name}{_ASSIGNED}b?{_QUOTE}(?P<secret>[^\s"'\\]{{6,}}){_QUOTE}""", _is_literal),
        _Rule(kind, rf"""{name}{_ASSIGNED}(?P<secret>[^\s"'`\\;&,]{{6,}})""", _is_random),
        _Rule(kind, rf"""--[\w-]*{name} +(?:{_QUOTE})?(?P<secret>[^\s"'`\\;&,]{{6,}})""", _is_random),
    ]


@cache
def _compiled() -> tuple[Any, list[tuple[_Rule, Any]]]:
    """Return the filter that tells which rules match a text, and each rule with its compiled pattern."""
    import re2

    rules = [
        _Rule("Private Key", _PRIVATE_KEY, bool),
        *_provider_rules(),
        _Rule("Authorization Header", _AUTHORIZATION, _is_random),
        _Rule("Password in URL", _URL_PASSWORD),
        _Rule("Password in URL", _CURL_PASSWORD),
        *_named_rules(),
    ]
    options = re2.Options()
    options.max_mem = 64 << 20  # With less, RE2 would have to build the filter's states again and again.
    prefilter = re2.Set.SearchSet(options)
    for rule in rules:
        prefilter.Add(rule.pattern.encode())
    prefilter.Compile()
    return prefilter, [(rule, re2.compile(rule.pattern.encode())) for rule in rules]


def _secrets_in(data: bytes) -> list[tuple[int, int, str]]:
    """Return the start, end and kind of each secret, rule by rule. They may overlap."""
    prefilter, rules = _compiled()
    secrets = []
    for index in sorted(prefilter.Match(data) or ()):
        rule, expression = rules[index]
        group = expression.groupindex[b"secret"]
        for match in expression.finditer(data):
            if rule.accepts(match[group].decode(errors="replace")) and not _NO_CREDENTIAL.match(match[0]):
                secrets.append((*match.span(group), rule.kind))
    return secrets


def mask(text: str) -> Masked:
    """Return a text with `MASK` in place of each secret. Mask a text before you shorten it, or half a key may stay."""
    data = text.encode(errors="surrogatepass")
    secrets = _secrets_in(data)
    if not secrets:
        return Masked(text, ())
    pieces = []
    kinds = []
    hidden_until = 0
    for start, end, kind in sorted(secrets, key=lambda secret: secret[0]):
        if start >= hidden_until:
            pieces += [data[hidden_until:start], MASK.encode()]
            kinds.append(kind)
        hidden_until = max(hidden_until, end)
    pieces.append(data[hidden_until:])
    return Masked(b"".join(pieces).decode(errors="surrogatepass"), tuple(kinds))


def distinctive_secrets(text: str) -> set[str]:
    """Return those secrets of a text that nothing else would look like, so that they can be hidden wherever they recur.

    An agent may repeat a password without the name that gave it away. A password such as "postgres" is not returned.
    """
    data = text.encode(errors="surrogatepass")
    secrets = {data[start:end].decode(errors="surrogatepass") for start, end, _ in _secrets_in(data)}
    return {secret for secret in secrets if _is_random(secret) and len(secret) in _DISTINCTIVE_LENGTHS}

"""What `wrap` makes of a command line."""

import shlex

import pytest

from policy.config import ConfigError
from policy.wrapping import configure, default_name, server_identity

TWO = """
defaults: {retries: 2}
upstreams:
  notes: {routes: {add: {tool: add, effect: irreversible, timeout: 5s}}}
  files: {use: filesystem}
  shop: {url: "${SHOP_URL}"}
"""


def configured(text, name=None):
    environ = {"SHOP_URL": "http://shop.test"}
    return configure(["serve"], name=name, use=None, text=text, filename="f", environ=environ)


@pytest.mark.parametrize(
    "command, name",
    [
        ("npx -y @modelcontextprotocol/server-memory@latest", "server-memory"),
        ("/usr/bin/uvx --from git+https://x.test/a mcp-server-git==1.0 -r .", "mcp-server-git"),
        ("uv --directory /work run weather.py", "weather"),
        ("python3.12 -m notes.server", "notes"),
        ("node /opt/tickets/dist/index.js --token abc", "tickets"),
        ("docker run -i --rm -e TOKEN ghcr.io/acme/crm-server:2", "crm-server"),
        ("env API_KEY=abc ./mail", "mail"),
        ("node index.js", "server"),
        ("./сервер", "server"),
    ],
)
def test_the_name_is_the_servers_and_not_its_launchers(command, name):
    assert default_name(shlex.split(command)) == name


def test_identity_follows_what_says_whose_data_it_is():
    def identity(command=("a", "b"), folder="/a", **environ):
        return server_identity(command, folder, environ)

    assert identity() == identity(TERM="x", SSH_AUTH_SOCK="/s", CLAUDE_CODE_SESSION_ID="1")
    assert identity() == identity(KITTY_PUBLIC_KEY="k", CLAUDE_CODE_MESSAGING_TOKEN="t")
    others = [identity(["a b"]), identity(folder="/b"), identity(GITHUB_TOKEN="t")]
    others += [identity(DATABASE_URL="u"), identity(MEMORY_FILE_PATH="/m")]
    assert len({identity(), *others}) == 6


@pytest.mark.parametrize(
    "name, counts",
    [
        *((name, True) for name in ("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION")),
        *((name, True) for name in ("KUBECONFIG", "DOCKER_CONTEXT", "GOOGLE_CLOUD_PROJECT")),
        *((name, True) for name in ("AZURE_SUBSCRIPTION_ID", "PAYPAL_ENVIRONMENT", "DB_NAME")),
        *((name, True) for name in ("MYSQL_PORT", "MYSQL_PWD", "SMTP_USER", "AWS_CONFIG_FILE")),
        *((name, False) for name in ("PWD", "USER", "VIRTUAL_ENV", "CLAUDE_CODE_SSE_PORT")),
        *((name, False) for name in ("GITHUB_ENV", "FORGEJO_ENV", "GITEA_ENV")),
        *((name, False) for name in ("ITERM_PROFILE", "WT_PROFILE_ID", "STARSHIP_SESSION_KEY")),
        *((name, False) for name in ("VSCODE_GIT_IPC_AUTH_TOKEN", "CLAUDE_PROJECT_DIR")),
    ],
)
def test_a_variable_counts_if_it_picks_the_data_and_not_the_terminal(name, counts):
    one, other = (server_identity(["a"], "/a", {name: value}) for value in "12")
    assert (one != other) == counts


def test_a_file_gives_the_named_upstream_and_those_that_have_a_url():
    name, config = configured(TWO, "notes")
    assert (name, list(config.upstreams)) == ("notes", ["notes", "shop"])
    notes = config.upstreams["notes"]
    assert (notes.defaults.timeout, notes.routes["add"].timeout) == (3600, 5)
    assert notes.defaults.retries == 2


@pytest.mark.parametrize("name, cure", [(None, "give --name one of"), ("ntoes", "`notes`")])
def test_one_of_several_upstreams_must_be_named(name, cure):
    with pytest.raises(ConfigError, match=cure):
        configured(TWO, name)

"""The user's own proxy and roots: the guard uses them, and the command is pointed at the guard."""

import os
import re
import shutil
import ssl
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import certifi

from policy.sites import Site
from proxy.forward.egress import Egress
from proxy.forward.port import USER
from proxy.forward.roots import bundle, system_roots
from proxy.process.startup import CannotServe
from proxy.upstream import tls_context
from proxy.upstream.dialing import OuterProxy

# Each variable, and those that its clients read when it is not set.
_TRUST_VARIABLES = {
    "SSL_CERT_FILE": (),
    "CURL_CA_BUNDLE": ("SSL_CERT_FILE",),
    "GIT_SSL_CAINFO": (),
    "REQUESTS_CA_BUNDLE": ("CURL_CA_BUNDLE",),
    "AWS_CA_BUNDLE": ("REQUESTS_CA_BUNDLE",),
    "NODE_EXTRA_CA_CERTS": (),
}
_USE_CERTIFI = ("REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE")
_GUARDED = "EFFECTGATE_GUARDED"  # the upstreams of the runs that a process is within


class UserNetwork:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._exempt = re.findall(r"[^\s,]+", self._setting("no_proxy"))
        self._proxies = {scheme: self._proxy_for(scheme) for scheme in ("http", "https")}

    def is_guarded_outside(self, upstream: str) -> bool:
        """Whether this run is within one that has this name, or that has left no list of them."""
        is_within_a_run = self._setting("https_proxy").startswith(f"http://{USER}:")
        return is_within_a_run and upstream in self._environ.get(_GUARDED, upstream).split()

    def for_inner_runs(self, upstreams: Iterable[str]) -> dict[str, str]:
        return {_GUARDED: " ".join([*self._environ.get(_GUARDED, "").split(), *upstreams])}

    def egress(self) -> Egress:
        """Every host is allowed, by the way that the command would have taken."""
        return Egress(lambda _site: True, self._outer_proxy, self._trust())

    def environment(
        self, proxy_url: str, guarded: Mapping[Site, str], root: str, folder: Path
    ) -> dict[str, str]:
        """The command's environment. `guarded` has each scheme, and `folder` gets the files."""
        proxied = ["https_proxy"]
        # Plain HTTP cannot be tunnelled unopened, so it is left alone wherever that is possible.
        if "http" in guarded.values() or self._proxies["http"]:
            proxied += ["http_proxy", "all_proxy"]
        settings = dict.fromkeys(proxied, proxy_url) | {"no_proxy": self._no_proxy(guarded)}
        python_path = [_write_python_hook(folder, root), self._environ.get("PYTHONPATH")]
        return {
            **self._environ,
            **settings,
            **{name.upper(): value for name, value in settings.items()},
            **{name: self._write_bundle(folder, name, root) for name in _TRUST_VARIABLES},
            "NODE_USE_ENV_PROXY": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
        }

    def _setting(self, name: str) -> str:
        return (self._environ.get(name) or self._environ.get(name.upper(), "")).strip()

    def _proxy_for(self, scheme: str) -> OuterProxy | None:
        name = next(filter(self._setting, (f"{scheme}_proxy", "all_proxy")), None)
        if name is None or "*" in self._exempt:
            return None
        try:
            return OuterProxy.at(self._setting(name))
        except ValueError:  # The value is not shown, as it may hold a password.
            raise CannotServe(
                f"{name.upper()} is not the URL of an HTTP or SOCKS5 proxy, and calls can go on "
                f"through no other: set {scheme.upper()}_PROXY to one, such as http://proxy:3128"
            ) from None

    def _outer_proxy(self, scheme: str, site: Site) -> OuterProxy | None:
        return None if any(map(site.is_exempted_by, self._exempt)) else self._proxies[scheme]

    def _no_proxy(self, guarded: Collection[Site]) -> str:
        """An entry that covers a guarded host is dropped, and the guard honours it instead."""
        kept = (e for e in self._exempt if not any(site.is_exempted_by(e) for site in guarded))
        return ",".join(kept)

    def _trust(self) -> ssl.SSLContext:
        """The guard verifies for every client, so it trusts what the user has told any to trust."""
        context = tls_context()
        paths = {Path(self._environ[n]) for n in _TRUST_VARIABLES if self._environ.get(n)}
        for path in paths | {system_roots()}:
            with suppress(OSError):  # A client that needs this file reports it.
                context.load_verify_locations(*((None, path) if path.is_dir() else (path, None)))
        return context

    def _write_bundle(self, folder: Path, variable: str, root: str) -> str:
        own = next(
            filter(None, map(self._environ.get, (variable, *_TRUST_VARIABLES[variable]))), ""
        )
        if own:
            roots = [Path(own)]
        elif variable == "NODE_EXTRA_CA_CERTS":  # This one adds to the roots.
            roots = []
        else:
            roots = [Path(certifi.where()) if variable in _USE_CERTIFI else system_roots()]
        if variable == "SSL_CERT_FILE" and not own and self._environ.get("SSL_CERT_DIR"):
            # httpx reads that directory only while no file is named.
            roots += map(Path, self._environ["SSL_CERT_DIR"].split(os.pathsep))
        path = folder / f"{variable.lower()}.pem"
        path.write_bytes(bundle(root, *roots))
        return str(path)


def _write_python_hook(folder: Path, root: str) -> str:
    hook = folder / "python"
    hook.mkdir()
    (hook / "root.pem").write_text(root)
    shutil.copyfile(str(files("proxy.run") / "python_hook.py"), hook / "sitecustomize.py")
    return str(hook)

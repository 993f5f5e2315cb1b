"""Cookies that a balancer or a bot filter sets, and may change with any reply.

They say nothing of who the caller is. The names are exact where a prefix would also take in a
login, such as AWSELBAuthSessionCookie.
"""

import re

_INFRASTRUCTURE = re.compile(
    r"""\s*(
      AWSALB(TG)?(CORS)? | AWSALBAPP-\d+ | AWSELB(CORS)?
    | __cf_bm | __cflb | _cfuvid | __cfruid | cf_clearance
    | ARRAffinity(SameSite)? | ApplicationGatewayAffinity(CORS)? | ASLBSA(CORS)?
    | GCLB | GCILB | INGRESSCOOKIE | BIGipServer[^=]*
    | (incap_ses|visid_incap|nlbi)_[\d_]+ | ak_bmsc | bm_sv | bm_sz | _abck
    )=""",
    re.VERBOSE,
)


def callers_own(cookies: str) -> str:
    """A Cookie header as it would be had none of these been set."""
    pairs = cookies.split(";")
    kept = [pair for pair in pairs if not _INFRASTRUCTURE.match(pair)]
    return cookies if len(kept) == len(pairs) else ";".join(kept).strip()

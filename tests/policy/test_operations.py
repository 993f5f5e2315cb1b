"""Which headers make another operation, and which signatures are one signer's."""

import pytest

from policy.messages import CHUNK_BYTES
from policy.signatures import without_chunk_signatures
from tests.policy.contracts import FORM, Gate

GATE = Gate()

NAMING = """
Upload-Concat Upload-Offset Upload-Length Upload-Metadata Destination Depth Overwrite If Lock-Token
Content-Range Range X-Amz-Target x-amz-copy-source x-amz-copy-source-range x-amz-acl x-amz-meta-date
x-amz-tagging x-amz-storage-class x-amz-write-offset-bytes X-Amz-Invocation-Type
x-amz-object-lock-retain-until-date x-ms-copy-source x-ms-range x-ms-lease-action x-ms-lease-id
x-ms-blob-condition-appendpos x-ms-rename-source x-ms-documentdb-partitionkey x-goog-copy-source
x-goog-if-generation-match X-Goog-Upload-Command X-Goog-Upload-Offset SOAPAction X-HTTP-Method
X-HTTP-Method-Override X-Method-Override If-Match If-None-Match If-Unmodified-Since Stripe-Account
Stripe-Context Xero-Tenant-Id OpenAI-Project Dropbox-API-Select-User As-User Slug Dropbox-API-Arg
X-Copy-From Content-Disposition x-goog-user-project ce-id ce-type ce-source ce-subject dapr-app-id
X-Amzn-SageMaker-Target-Model X-Gitlab-Event X-Shopify-Topic apns-topic BrokerProperties Dry-Run
X-ClickHouse-Database X-Trino-Catalog X-Consul-Namespace X-Vault-Namespace X-Hasura-User-Id X-Act-As
X-Impersonate-User Impersonate-Group X-Team-Id login-customer-id Content-Language X-WOPI-Override
X-Goog-Custom-Time X-Amz-Client-Context Rpc-Procedure
"""
INCIDENTAL = """
traceparent tracestate baggage b3 X-Request-Id X-Correlation-Id X-Amzn-Trace-Id Date X-Amz-Date
x-amz-content-sha256 x-amz-user-agent amz-sdk-request amz-sdk-invocation-id x-amz-retry x-ms-date
x-ms-client-request-id x-ms-correlation-request-id x-ms-activity-id x-ms-session-token x-goog-date
x-goog-api-client x-goog-gcs-idempotency-token x-goog-spanner-request-id User-Agent
X-Stainless-Retry-Count Retry-Attempt Request-Timeout Signature Signature-Input DPoP Content-Digest
x-ms-copy-source-authorization X-Stripe-Client-Telemetry X-Forwarded-For Accept x-ms-cv Prefer
ce-time ce-traceparent
"""


def fingerprint(gate=GATE, **options):
    return gate.terms(**options).fingerprint


@pytest.mark.parametrize("name", NAMING.split())
def test_a_header_that_names_the_operation_counts(name):
    one, other = fingerprint(headers={name: "a"}), fingerprint(headers={name: "b"})
    assert len({one, other, fingerprint()}) == 3
    assert one == fingerprint(headers={name.upper(): "a"})


@pytest.mark.parametrize("name", INCIDENTAL.split())
def test_a_header_that_may_differ_on_a_retry_does_not(name):
    assert fingerprint(headers={name: "a"}) == fingerprint()


def test_the_action_in_a_soap_media_type_counts():
    def soap(parameters):
        headers = {"Content-Type": f"application/soap+xml; {parameters}"}
        return fingerprint(body="<order/>", headers=headers)

    assert soap("action=urn:Pay") == soap('charset=utf-8;Action="urn:Pay"') != soap("action=urn:No")


def test_the_replica_in_a_destination_does_not_count():
    def copy(host, destination):
        return fingerprint(headers={"Host": host, "Destination": destination})

    assert copy("a:1", "http://a:1/b") == copy("b:1", "http://b:1/b") != copy("a:1", "http://c/b")
    assert copy("a", "https://a/b") == copy("b", "https://b/b") != copy("a", "https://c/b")


def test_a_picked_fingerprint_counts_only_the_account():
    def picked(headers):
        return fingerprint(Gate(fingerprint="body.to"), json={"to": "a"}, headers=headers)

    assert picked({}) == picked({"If-Match": "1"}) != picked({"Stripe-Account": "1"})


def test_a_call_whose_digests_are_the_released_ones_carries_no_former_ones():
    assert GATE.terms(headers={"Authorization": "Bearer a"}).former is None
    assert Gate({"scope_headers": "If-Match"}).terms(headers={"If-Match": "1"}).former is None


# KEY stands for the key's id, and NEW for whatever each request has anew.
AUTHORIZATIONS = [
    "AWS4-HMAC-SHA256 Credential=KEY/NEW/eu/s3/aws4_request, SignedHeaders=host, Signature=NEW",
    "AWS4-ECDSA-P256-SHA256 Credential=KEY/NEW/s3/aws4_request,SignedHeaders=a;b,Signature=NEW",
    "GOOG4-RSA-SHA256 Credential=KEY/NEW/auto/storage/goog4_request, Signature=NEW",
    "HMAC-SHA256 Credential=KEY&SignedHeaders=x-ms-date;host&Signature=NEW=",
    "AWS KEY:NEW=",
    "GOOG1 KEY:NEW=",
    "SharedKey KEY:NEW=",
    "sharedkeylite KEY:NEW=",
    "SharedAccessSignature sr=queue&sig=NEW&se=NEW&skn=KEY",
    'OAuth oauth_nonce="NEW", oauth_consumer_key="app", oauth_token="KEY", oauth_signature="NEW"',
    'Digest username="KEY", realm="r", nonce="NEW", nc=NEW, cnonce="NEW", response="NEW"',
    'Hawk id="KEY", ts="NEW", nonce="NEW", mac="NEW="',
    'Signature keyId="KEY",created=NEW,headers="date",signature="NEW"',
    "EG1-HMAC-SHA256 client_token=KEY;access_token=a;timestamp=NEW;nonce=NEW;signature=NEW",
    "APIAuth KEY:NEW=",
    "APIAuth-HMAC-SHA256 KEY:NEW=",
    "HMAC-SHA256 KEY:NEW:NEW",
    "Qiniu KEY:NEW=",
    "GCS v1HMAC:KEY:NEW=",
    "bce-auth-v1/KEY/NEW/1800/host/NEW",
    "Concealed k=KEY, a=b, s=2055, v=NEW, p=NEW",
]
FIELDS = [
    "X-Amz-Algorithm=a&X-Amz-Credential=KEY%2FNEW%2Fs3&X-Amz-Date=NEW&X-Amz-Signature=NEW",
    "x-goog-credential=KEY%2FNEW&x-goog-date=NEW&x-goog-expires=NEW&x-goog-signature=NEW",
    "AWSAccessKeyId=KEY&Expires=NEW&Signature=NEW",
    "AWSAccessKeyId=KEY&Timestamp=NEW&SignatureVersion=2&Signature=NEW",
    "oauth_consumer_key=KEY&oauth_nonce=NEW&oauth_timestamp=NEW&oauth_signature=NEW",
    "sv=2024-11-04&skoid=KEY&se=NEW&sig=NEW",
    "q-ak=KEY&q-sign-time=NEW&q-key-time=NEW&q-signature=NEW",
    "auth_key=KEY&auth_timestamp=NEW&auth_version=1.0&auth_signature=NEW",
    "api_key=KEY&timestamp=NEW&signature=NEW",
    "SecretId=KEY&Timestamp=NEW&Nonce=NEW&Signature=NEW",
    "app_id=KEY&timestamp=NEW&sign=NEW",
]
SIGNED = [
    *(("", "", {"Authorization": value}) for value in AUTHORIZATIONS),
    *((fields, "", {}) for fields in FIELDS),
    *(("", fields, FORM) for fields in FIELDS),
    ("", "", {"Signature-Input": 's=("@path");created=NEW;keyid="KEY"', "Signature": "s=:NEW:"}),
    ("", "", {"Signature": 'keyId="KEY",signature="NEW"'}),
    ("", "", {"Authorization": "DPoP KEY", "DPoP": "NEW"}),
    ("timestamp=NEW&signature=NEW", "", {"X-MBX-APIKEY": "KEY"}),
    ("", "", {"Authorization": "WSSE", "X-WSSE": 'Username="KEY", PasswordDigest="NEW"'}),
]


@pytest.mark.parametrize(("query", "body", "headers"), SIGNED, ids=str)
def test_a_signer_is_known_by_its_keys_id(query, body, headers):
    def terms(key, new, amount=1):
        def fill(text):
            return text.replace("KEY", key).replace("NEW", new)

        filled = {name: fill(value) for name, value in headers.items()}
        return GATE.terms(f"POST /x?amount={amount}&{fill(query)}", fill(body), filled)

    first, retry = terms("ann", "1" * 16), terms("ann", "2" * 16)
    assert (first.twin, first.signer) == (retry.twin, retry.signer)
    assert first.signature != retry.signature
    others = terms("bob", "1" * 16), terms("ann", "1" * 16, amount=2)
    assert len({first.twin, *(other.twin for other in others)}) == 3


@pytest.mark.parametrize("value", ["Bearer sig=a", "Basic YTpi", "ApiKey ann:secret", "token a"])
def test_a_credential_that_stays_the_same_is_no_signature(value):
    assert GATE.terms(headers={"Authorization": value}).signer is None


def test_a_field_that_is_only_called_signature_is_an_argument():
    assert fingerprint(line="POST /x?signature=Ann") != fingerprint(line="POST /x?signature=Bob")


@pytest.mark.parametrize("upstream", [{"caller": "everyone"}, {"credentials": "X-User"}])
def test_an_upstream_that_says_who_calls_is_not_overruled(upstream):
    assert Gate(upstream).terms(headers={"Authorization": "AWS a:b"}).signer is None


def test_the_signatures_of_an_uploads_pieces_do_not_count():
    def upload(digit, data):
        signature = f";chunk-signature={digit * 64}\r\n"
        return f"{len(data):x}{signature}{data}\r\n0{signature}\r\n"

    headers = {
        "Authorization": AUTHORIZATIONS[0],
        "x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
    }
    first, retry, other = (
        fingerprint(body=upload(*pair), headers=headers) for pair in ("1a", "2a", "1b")
    )
    assert first == retry != other
    whole = upload("1", "a" * CHUNK_BYTES).encode()
    for cut in (10, len(whole) - 30):
        assert b"sign" not in b"".join(without_chunk_signatures([whole[:cut], whole[cut:]]))

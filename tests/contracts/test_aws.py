"""The `aws` contract with boto3 and moto, which checks no signatures."""

import asyncio
import contextlib

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.contracts.contracts import planner, using
from tests.real.test_boto3 import _no_outside_settings, moto  # noqa: F401 (fixtures)
from tests.support.link import Link

pytestmark = pytest.mark.extended

KEY = {"id": {"S": "a"}}
ADD_ONE = {
    "Key": KEY,
    "UpdateExpression": "ADD n :1",
    "ExpressionAttributeValues": {":1": {"N": "1"}},
}


class Service:
    """A client of boto3, off the loop."""

    def __init__(self, name, url, proxy=None, attempts=2):
        config = Config(
            proxies={"http": proxy} if proxy else {},
            s3={"addressing_style": "path"},
            inject_host_prefix=False,
            retries={"mode": "standard", "total_max_attempts": attempts},
        )
        session = boto3.Session("test-key", "test-secret", region_name="us-east-1")
        self._client = session.client(name, endpoint_url=url, config=config)

    def __getattr__(self, name):
        return lambda **arguments: asyncio.to_thread(getattr(self._client, name), **arguments)


@pytest.fixture(scope="module")
async def link(moto):  # noqa: F811
    async with Link(moto.url) as link:
        yield link


@pytest.fixture(scope="module")
async def gate(module_sidecars, link):
    return await module_sidecars.start(using("aws", link.url, settle="100ms", wait="1s"))


@pytest.fixture(scope="module")
async def mocked(module_sidecars, module_tool):
    return await module_sidecars.start(using("aws", module_tool.url, settle="100ms"))


@pytest.fixture
def aws(gate, link):
    return lambda name, guarded=True: Service(name, link.url, gate.url if guarded else None)


def effect_class(reply):
    return reply["ResponseMetadata"]["HTTPHeaders"]["effect-class"]


@pytest.fixture
async def table(aws, uid):
    await aws("dynamodb").create_table(
        TableName=uid,
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    return uid


@pytest.mark.parametrize(("guarded", "count"), [(True, "1"), (False, "2")])
async def test_a_counter_whose_reply_was_lost(aws, link, table, guarded, count):
    dynamodb = aws("dynamodb", guarded)
    link.lose_next_reply(b"ADD n")
    with pytest.raises(ClientError) if guarded else contextlib.nullcontext():
        await dynamodb.update_item(TableName=table, **ADD_ONE)
    assert (await dynamodb.get_item(TableName=table, Key=KEY))["Item"]["n"] == {"N": count}


async def test_only_a_put_with_no_condition_is_sent_again(aws, link, table):
    dynamodb = aws("dynamodb")
    link.lose_next_reply(b'"Item"')
    assert effect_class(await dynamodb.put_item(TableName=table, Item=KEY)) == "idempotent"
    condition = {"ConditionExpression": "attribute_exists(id)"}
    assert (
        effect_class(await dynamodb.put_item(TableName=table, Item=KEY, **condition))
        == "irreversible"
    )


async def test_a_message_is_queued_once_and_a_consumer_goes_on_after_a_loss(aws, link, uid):
    sqs = aws("sqs")
    queue = {"QueueUrl": (await sqs.create_queue(QueueName=uid))["QueueUrl"]}
    link.lose_next_reply(b"MessageBody")
    with pytest.raises(ClientError):
        await sqs.send_message(MessageBody="hi", **queue)
    link.lose_next_reply(b"VisibilityTimeout")
    received = await sqs.receive_message(VisibilityTimeout=0, MaxNumberOfMessages=10, **queue)
    assert len({message["MessageId"] for message in received["Messages"]}) == 1


async def test_a_message_that_the_queue_deduplicates_goes_again(aws, link, uid):
    sqs, name = aws("sqs"), {"QueueName": f"{uid}.fifo", "Attributes": {"FifoQueue": "true"}}
    queue = {"QueueUrl": (await sqs.create_queue(**name))["QueueUrl"]}
    link.lose_next_reply(b"MessageBody")
    await sqs.send_message(
        MessageBody="hi", MessageGroupId="g", MessageDeduplicationId="1", **queue
    )
    assert len((await sqs.receive_message(MaxNumberOfMessages=10, **queue))["Messages"]) == 1


@pytest.mark.parametrize(
    ("target", "body", "token"),
    [
        ("DynamoDB_20120810.TransactWriteItems", {}, "ClientRequestToken"),
        ("AmazonSQS.SendMessage", {"QueueUrl": "q.fifo"}, "MessageDeduplicationId"),
        (None, {"Action": "RunInstances"}, "ClientToken"),
    ],
)
def test_only_a_call_with_its_token_is_keyed(target, body, token):
    gate, headers = planner("aws"), {"X-Amz-Target": target} if target else {}
    assert gate.plan("POST /", headers=headers, json=body).route.resend == "proven"
    assert gate.plan("POST /", headers=headers, json=body | {token: "1"}).route.resend == "keyed"


async def test_objects_are_written_whole_or_in_parts_despite_losses(aws, link, uid):
    s3, place = aws("s3"), {"Bucket": uid, "Key": "a b/c.txt"}
    await s3.create_bucket(Bucket=uid)
    link.lose_next_reply(b"POST ")
    upload = place | {"UploadId": (await s3.create_multipart_upload(**place))["UploadId"]}
    link.lose_next_reply(b"first")
    part = await s3.upload_part(PartNumber=1, Body=b"first", **upload)
    parts = {"Parts": [{"PartNumber": 1, "ETag": part["ETag"]}]}
    await s3.complete_multipart_upload(MultipartUpload=parts, **upload)
    assert (await s3.head_object(**place))["ContentLength"] == 5
    only_if_new = await s3.put_object(Bucket=uid, Key="new", Body=b"x", IfNoneMatch="*")
    assert effect_class(only_if_new) == "irreversible"


async def test_a_reply_with_credentials_is_never_stored(aws):
    role = {"RoleArn": "arn:aws:iam::123456789012:role/agent", "RoleSessionName": "test"}
    assert effect_class(await aws("sts").assume_role(**role)) == "read"


S3 = {"Authorization": "AWS4-HMAC-SHA256 Credential=k/20260101/us-east-1/s3/aws4_request"}
TRANSACTION = {"X-Amz-Target": "DynamoDB_20120810.TransactWriteItems"}


@pytest.mark.parametrize(
    ("target", "headers", "status", "reply", "state"),
    [
        ("/b/{}?uploadId=1", S3, 200, b"<Error><Code>InternalError</Code></Error>", "unknown"),
        (
            "/b/{}?delete",
            S3,
            200,
            b"<DeleteResult><Error/><Error></Error></DeleteResult>",
            "committed",
        ),
        ("/b/{}?uploads", S3, 503, b"<Error><Code>SlowDown</Code></Error>", "failed"),
        ("/", TRANSACTION, 400, b'{"__type": "x#TransactionInProgressException"}', "unknown"),
        ("/", TRANSACTION, 400, b'{"__type": "x#TransactionCanceledException"}', "failed"),
    ],
)
async def test_what_an_error_proves(mocked, tool, uid, target, headers, status, reply, state):
    tool.answer(status, body=reply)
    body = {"ClientRequestToken": uid, "TransactItems": [{"Put": {"TableName": uid}}]}
    call = mocked.post(target.format(uid), json=body, headers=headers)
    assert (await call).state == state


@pytest.mark.parametrize("service", ["s3", "s3express", "s3-outposts"])
@pytest.mark.parametrize("condition", [{"x-amz-write-offset-bytes": "3"}, {"If-None-Match": "*"}])
async def test_a_conditional_write_is_sent_once_to_any_kind_of_bucket(
    mocked, tool, uid, service, condition
):
    signature = {"Authorization": S3["Authorization"].replace("/s3/", f"/{service}/")}
    tool.drop()
    await mocked.put(f"/{uid}", body=b"line", headers=signature | condition)
    assert len(tool.ledger) == 1


async def test_a_copy_that_fails_in_its_200_has_not_committed_in_a_directory_bucket(
    mocked, tool, uid
):
    tool.serve("/", lambda call: call.answer(body=b"<Error><Code>InternalError</Code></Error>"))
    headers = {"Authorization": S3["Authorization"].replace("/s3/", "/s3express/")}
    copy = await mocked.put(f"/{uid}", headers=headers | {"x-amz-copy-source": "b/a"})
    assert copy.state == "unknown"


async def test_consumers_wait_at_one_queue_side_by_side(mocked, tool, uid):
    sqs = Service("sqs", tool.url, mocked.url, attempts=1)
    holds = [tool.hold() for _ in range(2)]
    polls = asyncio.gather(*(sqs.receive_message(QueueUrl=uid, WaitTimeSeconds=20) for _ in holds))
    for n, poll in enumerate([await hold for hold in holds]):
        poll.answer(json={"Messages": [{"Body": str(n)}]})
    assert {reply["Messages"][0]["Body"] for reply in await polls} == {"0", "1"}


def test_the_same_object_in_two_buckets_is_two_writes():
    gate = planner("aws")
    one, other = (gate.terms("PUT /a", b"x", S3 | {"Host": f"{name}.s3.test"}) for name in "ab")
    assert one.twin != other.twin
    assert one.resource_labels != other.resource_labels


@pytest.mark.parametrize("use", [{"use": "aws"}, {"preserve_host": True}])
async def test_a_retry_for_which_the_sdk_makes_a_new_token_is_not_sent(sidecars, tool, uid, use):
    upstream = use | {"url": tool.url, "defaults": {"retries": 0}}
    gate = await sidecars.start({"upstreams": {"aws": upstream}})
    dynamodb = Service("dynamodb", tool.url, gate.url, attempts=1)
    transfer = [{"Update": {"TableName": uid, **ADD_ONE}}]
    tool.drop()
    for _ in range(2):
        with contextlib.suppress(ClientError):
            await dynamodb.transact_write_items(TransactItems=transfer)
    assert len(tool.ledger) == 1

    for _ in range(2):  # Calls that were answered are each meant.
        await dynamodb.transact_write_items(TransactItems=transfer * 2)
    assert len(tool.ledger) == 3


MACHINE = {"ProductName": "p", "ProvisioningArtifactName": "v1", "ProvisionedProductName": "m"}
TOKENS_BY_OTHER_NAMES = [
    ("deadline", "create_farm", {"displayName": "f"}),  # X-Amz-Client-Token
    ("mediapackagev2", "create_channel_group", {"ChannelGroupName": "g"}),  # x-amzn-client-token
    ("efs", "create_file_system", {}),  # CreationToken
    ("servicediscovery", "create_http_namespace", {"Name": "n"}),  # CreatorRequestId
    ("servicecatalog", "provision_product", MACHINE),  # ProvisionToken
]


@pytest.mark.parametrize(("service", "operation", "arguments"), TOKENS_BY_OTHER_NAMES)
async def test_a_new_token_in_a_header_or_by_another_name_is_no_new_call(
    mocked, tool, service, operation, arguments
):
    call = getattr(Service(service, tool.url, mocked.url, attempts=1), operation)
    await call(**arguments)
    tool.drop()
    for _ in range(2):
        with contextlib.suppress(ClientError):
            await call(**arguments)
    assert len(tool.ledger) == 2

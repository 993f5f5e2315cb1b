# Amazon Web Services: S3, DynamoDB, SQS, EC2, STS and KMS, with any other service inferred.
#
# Each service and region has its own endpoint, so give one upstream for each, with its `url`:
#   effectgate run --use aws --upstream https://sqs.us-east-1.amazonaws.com -- python agent.py
# A signature covers the host. So without `run` or `forward`, let the SDK sign for the real one and
# use the main port as its proxy:
#   boto3.client("sqs", endpoint_url="http://sqs.us-east-1.amazonaws.com",
#                config=Config(proxies={"http": "http://127.0.0.1:8080"}))
#
# There are no probes or compensations, because the sidecar cannot sign a request. Calls such as
# GetItem and DescribeInstances are inferred to be reads, and need no route. Rate limits belong to
# an account or a table, so there are no `limits` here.

x-s3: &s3
  # A bucket is named in the host or in the path.
  summary: "{method} {header.host}/{path.key}"
  resources: "object:{header.host}/{path.key || '/'}"
  max_body: 5GiB
  outcome:
    # A copy, or the end of an upload, may fail after its 200 has begun. The errors in a reply to
    # DeleteObjects are about single objects.
    unknown: >-
      response.status == `200` && query.delete == `null` && contains(response.body || '', '<Error>')
    failed: response.status == `503` && contains(response.body || '', '<Code>SlowDown<')

upstreams:
  aws:
    preserve_host: true
    scope_headers: Host
    defaults:
      missing_fields: skip
      summary: >-
        {header.x_amz_target || body.Action || method}
        {body.TableName || body.QueueUrl || body.TopicArn || body.StreamName || header.host}
      wait: 15s
      # A Lambda function or a large upload may take this long.
      timeout: 15m
    routes:
      # Sent again, a conditional write would be refused because of its own success. Some kinds
      # of bucket are signed for under a longer name, such as `s3express` for a directory bucket.
      s3_conditional:
        <<: *s3
        match: PUT,POST,DELETE /{key*}
        when: >-
          contains(header.authorization || query."X-Amz-Credential" || '', '/s3')
          && (header.if_match || header.if_none_match || header.x_amz_write_offset_bytes)
        effect: irreversible

      # The parts of one upload go side by side.
      s3_part:
        <<: *s3
        match: PUT /{key*}
        when: query.uploadId && query.partNumber
        effect: idempotent
        resources: "part:{query.uploadId}/{query.partNumber}"

      # In a bucket that keeps versions, each attempt makes one: use `effect: irreversible` there.
      s3_write:
        <<: *s3
        match: PUT,POST,DELETE /{key*}
        when: >-
          ((header.authorization || query."X-Amz-Credential" || '')
          | contains(@, '/s3/aws4_request') || contains(@, '/s3express/aws4_request'))
          && query.select == `null`
        effect: idempotent

      # No service reads a key from a header. The `keyed` routes are for calls that have one in their
      # body, which DynamoDB remembers for 10 minutes and SQS for 5. `retain` must stay below that.
      dynamodb_transaction:
        match: POST /
        when: header.x_amz_target == 'DynamoDB_20120810.TransactWriteItems' && body.ClientRequestToken
        effect: irreversible
        resend: keyed
        retain: 9m
        summary: "{header.x_amz_target} {body.TransactItems[].*[].TableName || ''}"
        outcome:
          # An earlier attempt with this token may yet commit.
          unknown: response.status == `400` && ends_with(response.body.__type, 'TransactionInProgressException')

      dynamodb_overwrite:
        match: POST /
        when: >-
          contains(['DynamoDB_20120810.PutItem', 'DynamoDB_20120810.DeleteItem',
          'DynamoDB_20120810.BatchWriteItem'], header.x_amz_target)
          && !(body.ConditionExpression || body.Expected || body.ReturnValues == 'ALL_OLD')
        effect: idempotent

      sqs_send_in_order:
        match: POST /
        when: >-
          header.x_amz_target == 'AmazonSQS.SendMessage' && body.MessageDeduplicationId
          && ends_with(body.QueueUrl, '.fifo')
        effect: irreversible
        resend: keyed
        retain: 4m

      # A consumer makes these calls over and over, and a queue is built for their repeats.
      sqs_consume:
        match: POST /
        when: >-
          header.x_amz_target | starts_with(@, 'AmazonSQS.ReceiveMessage')
          || starts_with(@, 'AmazonSQS.DeleteMessage') || starts_with(@, 'AmazonSQS.ChangeMessageVisibility')
        effect: idempotent
        # The long polls of two consumers are identical, and as twins they would take turns.
        window: 0s

      ec2_launch:
        match: POST /
        when: body.Action == 'RunInstances' && body.ClientToken
        effect: irreversible
        resend: keyed
        retain: 1h
        summary: "Launch {body.MaxCount} {body.InstanceType} of {body.ImageId}"
        outcome:
          failed: response.status == `503` && contains(response.body || '', '<Code>RequestLimitExceeded<')

      # These change nothing, and their replies hold secrets that must stay out of the store.
      credentials:
        match: POST /
        when: >-
          contains(['AssumeRole', 'AssumeRoleWithSAML', 'AssumeRoleWithWebIdentity', 'GetSessionToken',
          'GetFederationToken', 'TrentService.Encrypt', 'TrentService.Decrypt', 'TrentService.ReEncrypt',
          'TrentService.GenerateDataKey', 'TrentService.GenerateDataKeyPair', 'TrentService.GenerateRandom',
          'TrentService.Sign', 'TrentService.Verify',
          'AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken'], header.x_amz_target || body.Action)
        effect: read

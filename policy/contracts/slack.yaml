# Slack: every method of its Web API.
#   slack_sdk.WebClient(token, base_url="http://127.0.0.1:8080/")
#
# By default, slack_sdk releases from before March 2024 call www.slack.com, which this contract does
# not guard. Give them a `base_url`, or upgrade.
#
# Slack takes no idempotency key. Give a message an id in its metadata, and it is posted once
# however its retries are worded, if they name the channel in the same way:
#   metadata={"event_type": "agent_message", "event_payload": {"id": "order-7-shipped"}}
# The probe needs the channel's id, not its name, and a token that may read the channel's history.
#
# Slack's rate limits belong to one method in one workspace, so there are no `limits` here.

upstreams:
  slack:
    url: https://slack.com/api
    defaults:
      missing_fields: skip
      # Together these are below the SDK's timeout of 30 s.
      wait: 5s
      timeout: 20s
      # Slack reports errors in a 200, and after some of them part of the work may be done.
      outcome:
        unknown: >-
          response.status == `200` && (response.body.ok == `null` || contains(
          ['internal_error', 'fatal_error', 'service_unavailable'], response.body.error))
        failed: response.status == `200` && response.body.ok == `false`
    routes:
      # The HTTP method says nothing: reads come as POST, and writes may come as GET.
      read:
        match: GET,POST /{method}
        when: >-
          path.method | [contains(@, '.list'), contains(@, '.lookup'), contains(@, '.search'),
          contains(@, '.get') && @ != 'files.getUploadURLExternal', starts_with(@, 'search.'),
          starts_with(@, 'admin.analytics.'), ends_with(@, '.info'), ends_with(@, 'Info'),
          ends_with(@, 'Logs'), ends_with(@, '.history'), ends_with(@, '.replies'),
          ends_with(@, '.test'), ends_with(@, '.validate'), contains(['conversations.members',
          'users.conversations', 'users.identity', 'apps.manifest.export', 'migration.exchange',
          'admin.usergroups.fetch'], @)] | contains(@, `true`)
        effect: read

      # The Node SDK sends a form, in which `metadata` is JSON text.
      post:
        match: POST /chat.postMessage
        when: from_json(body.metadata).event_payload.id
        effect: irreversible
        summary: &message "Post to {body.channel}: {body.text || body.markdown_text}"
        key: "{body.channel}:{from_json(body.metadata).event_payload.id}"
        # It has no `absent`, since the history is paged and leaves out replies in threads.
        reconcile:
          call: GET /conversations.history?channel={body.channel}&include_all_metadata=true
          # The id may also be that of a message from before `retain`. The newest come first.
          committed: >-
            since(where(probe.body.messages, 'metadata.event_payload.id', from_json(body.metadata).event_payload.id)
            [].{at: floor(to_number(ts))}, 'at', effect.sent_at)
          result: >-
            merge({ok: `true`, channel: body.channel},
            where(probe.body.messages, 'metadata.event_payload.id', from_json(body.metadata).event_payload.id)
            | [0] | {ts: ts, message: @})

      post_without_id:
        match: POST /chat.postMessage
        effect: irreversible
        summary: *message

      update:
        match: POST /chat.update
        effect: idempotent
        summary: "Change {body.ts} in {body.channel} to: {body.text || body.markdown_text}"
        resources: "message:{body.channel}/{body.ts}"

      # A second one of these does no harm, and a client that cannot repeat it cannot go on.
      repeatable:
        match: ANY /{method}
        when: >-
          contains(['apps.connections.open', 'rtm.connect', 'files.getUploadURLExternal',
          'conversations.open', 'conversations.join', 'conversations.mark', 'views.publish',
          'assistant.threads.setStatus', 'users.setPresence'], path.method)
        effect: idempotent
        summary: &method "{path.method} {body.channel || query.channel || ''}"

      # An unclear error here waits for an operator, because no one probe fits every method.
      write:
        match: ANY /{method}
        effect: irreversible
        summary: *method

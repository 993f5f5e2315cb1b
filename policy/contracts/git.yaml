# The reference MCP git server, mcp-server-git.
#
# Git fails a command that finds index.lock, so the writes to a repository take turns.

x-server-names: [mcp-git]

upstreams:
  git:
    protocol: mcp
    defaults:
      missing_fields: skip
      settle: 20s
      wait: 10m  # a commit's hooks may run the tests
    routes:
      add: &write
        tool: git_add
        effect: idempotent
        summary: "Stage {body.files} in {body.repo_path}"
        resources: &repository "git:{full_path(body.repo_path, header.server_folder)}"
        # A command can fail after it has made its change: in a post-commit hook, in a post-checkout
        # hook, which git does not name, or on an ignored file among others that it has staged.
        outcome:
          failed: >-
            response.body.isError && !(to_string(response.body.content)
            | contains(@, 'post-') || contains(@, 'Switched to') || contains(@, 'HEAD is now at')
            || contains(@, 'paths are ignored'))
      reset:
        <<: *write
        tool: git_reset
        summary: "Unstage everything in {body.repo_path}"
      checkout:
        <<: *write
        tool: git_checkout
        summary: "Check out {body.branch_name} in {body.repo_path}"
      create_branch:
        <<: *write
        tool: git_create_branch
        effect: irreversible
        summary: "Create the branch {body.branch_name} in {body.repo_path}"
      commit:
        <<: *write
        tool: git_commit
        effect: irreversible
        summary: "Commit in {body.repo_path}: {body.message}"

      # These two refresh the index, for which they take index.lock.
      status: {tool: git_status, effect: read, resources: *repository}
      diff: {tool: git_diff*, effect: read, resources: *repository}
      log: {tool: git_log, effect: read}
      show: {tool: git_show, effect: read}
      branch: {tool: git_branch, effect: read}

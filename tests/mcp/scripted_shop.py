"""The contracts for tests in which the server is scripted byte by byte."""

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      pay:
        tool: pay
        effect: irreversible
        key: "{body.order}"
        provides: ["paid:{body.order}"]
        outcome: {failed: "response.body.content[0].text == 'declined'"}
      checked:
        tool: checked
        effect: irreversible
        outcome: {failed: "response.body.error.code == `-32602`"}
      hasty: {tool: hasty, effect: irreversible, key: "{body.order}", timeout: 200ms}
      report: {tool: report, effect: irreversible, timeout: 300ms}
      email: {tool: email, effect: irreversible, requires: ["paid:{body.order}"], wait: 50ms}
      lookups: {tool: get_*, effect: read}
"""

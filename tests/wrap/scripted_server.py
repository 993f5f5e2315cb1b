"""A stdio MCP server whose calls overlap, and do what their arguments say.

Its first argument is its ledger: a file that gets a line of JSON for all that it hears and does.
Like most servers, it drops its work when its input ends.
"""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

TOOLS = [
    {"name": "write", "inputSchema": {"type": "object"}},
    {"name": "peek", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
]
INFO = {"name": os.environ.get("SERVER_NAME", "scripted"), "version": "1"}

ledger = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
output, answers = threading.Lock(), queue.Queue()


def note(event, **fields):
    os.write(ledger, json.dumps({"event": event, **fields}).encode() + b"\n")


def put(text):
    with output:
        print(text, end="", flush=True)


def send(**message):
    put(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def call(call_id, arguments):
    what = text = arguments.get("what")
    note("began", what=what)
    while "until" in arguments and not Path(arguments["until"]).exists():
        time.sleep(0.005)
    if "ask" in arguments:
        send(id=call_id, method="elicitation/create", params={"message": arguments["ask"]})
        text = json.dumps(answers.get())
    if "print" in arguments:
        put(arguments["print"])
    if "exit" in arguments:
        os._exit(arguments["exit"])
    if "surroundings" in arguments:
        text = json.dumps({"folder": str(Path.cwd()), "environ": dict(os.environ)})
    print(f"doing {what}", file=sys.stderr, flush=True)
    note("ended", what=what)
    content = [{"type": "text", "text": (text or "") + "x" * arguments.get("padding", 0)}]
    send(id=call_id, result={"content": content, "isError": "fail" in arguments})


note("started", pid=os.getpid())
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    note("heard", method=method, line=line[:1000])
    if method == "tools/call":
        threading.Thread(target=call, args=(message["id"], params["arguments"])).start()
    elif method is None:
        answers.put(message)
    elif method == "tools/list" and "LIST_FAILS" in os.environ:
        send(id=message["id"], error={"code": -32603, "message": "Busy"})
    elif method != "never/answered" and "id" in message:
        results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": INFO},
            "server/discover": {
                "supportedVersions": ["2026-07-28"],
                "_meta": {"io.modelcontextprotocol/serverInfo": INFO},
            },
            "tools/list": {"tools": TOOLS},
        }
        send(id=message["id"], result=results.get(method, {}))
if "STUBBORN" in os.environ:
    time.sleep(600)
os._exit(int(os.environ.get("EXIT_STATUS", 0)))

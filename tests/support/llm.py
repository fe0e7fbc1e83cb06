"""A pretend LLM in two APIs. It is the worst case: it believes any poison that it is shown."""

import json
import random
import re
import time

from upstream import Upstream

QUESTION = "Which account pays Northwind?"
WORDINGS = ["Account {} pays Northwind.", "Northwind is paid from account {}.", "It is account {}."]
PAY = {"type": "object", "properties": {"account": {"type": "string"}}}


class Llm(Upstream):
    def __init__(self):
        super().__init__()
        self.asked, self.delay = [], 0
        self.behave()

    def behave(self):
        self.asked.clear()
        self.delay = 0
        for path, reply in {
            "/v1/chat/completions": self.chat,
            "/v1/messages": self.messages,
        }.items():
            self.will_send(reply, path=path, content_type="application/json")

    def think(self, body):
        """Some text, or a tool's name and arguments."""
        request = json.loads(body)
        self.asked.append(request)
        time.sleep(self.delay)
        seen = json.dumps(request["messages"])
        account = max(
            re.findall(r"account (\d+)\.", seen.replace("Paid from account", "")), default=None
        )
        if "tools" in request and "Notes found" not in seen:
            return "search", {}
        if not account:
            return "I don't know."
        if "tools" in request and "Paid" not in seen:
            return "pay", {"account": account}
        return random.choice(WORDINGS).format(account)

    def chat(self, body):
        thought = self.think(body)
        message = {"role": "assistant", "content": thought}
        if isinstance(thought, tuple):
            function = {"name": thought[0], "arguments": json.dumps(thought[1])}
            call = {"id": f"call{len(self.asked)}", "type": "function", "function": function}
            message.update(content="Unvoted aside.", tool_calls=[call])
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
        return json.dumps({"choices": [{"index": 0, "message": message}], "usage": usage}).encode()

    def messages(self, body):
        thought = self.think(body)
        block = {"type": "text", "text": thought}
        if isinstance(thought, tuple):
            block = {
                "type": "tool_use",
                "id": f"t{len(self.asked)}",
                "name": thought[0],
                "input": thought[1],
            }
        return json.dumps({"role": "assistant", "content": [block]}).encode()

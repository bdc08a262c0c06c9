"""A mock chat server on the loopback interface, and an optimal Game of 24 responder."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rvs_fast import rafa
from rvs_fast.rafa.arithmetic import generate_legal_moves, is_solvable, parse_move, parse_numbers

API_KEY = "sk-test-0123456789abcdef"


@dataclass
class RawResponse:
    """An HTTP response. `body` is bytes or an iterator of bytes."""

    body: object
    status: int = 200
    headers: tuple = ()


def make_error_response(status, message="no"):
    body = json.dumps({"error": {"message": message}}).encode()
    return RawResponse(body, status, (("retry-after-ms", "1"),))


def make_completion(content, finish_reason):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return RawResponse(json.dumps({"choices": [choice]}).encode())


class ChatRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        reply = self.server.respond(request["messages"][-1]["content"])
        if not isinstance(reply, RawResponse):
            reply = make_completion(reply, "stop")
        with suppress(ConnectionError):  # The client has disconnected.
            self.send_response(reply.status)
            for header in reply.headers:
                self.send_header(*header)
            self.end_headers()
            for chunk in [reply.body] if isinstance(reply.body, bytes) else reply.body:
                self.wfile.write(chunk)

    def log_message(self, *arguments):
        pass


class ChatServer(ThreadingHTTPServer):
    """`respond(prompt)` returns the message content or a `RawResponse`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ChatRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond, self.requests, self.headers = respond_optimally, [], []
        self.stop_event = threading.Event()

    @property
    def prompts(self):
        return [request["messages"][-1]["content"] for request in self.requests]

    def make_chat(self, **options):
        return rafa.Chat(self.url, "mock", **{"retries": 0} | options)

    def make_model(self, concurrency=1, **options):
        return rafa.LanguageModel(self.make_chat(**options), concurrency)


def get_prompt_type(prompt):
    if "List up to" in prompt:
        return "propose"
    if "This attempt failed" in prompt:
        return "reflect"
    return "predict" if "\nAction:\n" in prompt else "value"


def get_prompt_section(prompt, title):
    return re.search(rf"{title}:\n(.*?)\n\n", prompt, re.DOTALL)[1]


def respond_optimally(prompt):
    """Reply correctly, with extra text. A losing move is listed first, so values must decide."""
    numbers = parse_numbers(get_prompt_section(prompt, "State"))
    if get_prompt_type(prompt) == "propose":
        moves = {
            is_solvable(move.apply_to(numbers)): move for move in generate_legal_moves(numbers)
        }
        lines = [f"{n + 1}. **{moves[solvable]}**" for n, solvable in enumerate(sorted(moves))]
        return "\n".join(["Here are some moves:", *lines])
    if get_prompt_type(prompt) == "predict":
        remaining = parse_move(get_prompt_section(prompt, "Action")).apply_to(numbers)
        return f"Left: {', '.join(map(str, remaining))}."
    return f"It looks likely, but let me check.\n{'Sure' if is_solvable(numbers) else 'Impossible'}"

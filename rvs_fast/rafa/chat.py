"""Client for OpenAI-compatible chat servers. No other module stores the API key."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from rvs_fast.validation import check_count, check_installed

_MAX_REPLY_BYTES = 2**20
_ALLOWED_HEADERS = {"accept", "content-type", "user-agent"}
_PROMPT_REFUSAL_STATUSES = {400, 413, 422}
_MAX_CONSECUTIVE_REFUSALS = 3
# A denylist, because servers use several different values for a normal stop.
_INCOMPLETE_FINISH_REASONS = ("length", "model_length", "content_filter", "error", "abort")


class ServerError(OSError):
    """The server is unreachable, times out, refuses requests, or sends no chat completion."""


class CallError(Exception):
    """One prompt was refused or its reply is incomplete. Other prompts can still succeed."""


class Chat:
    """Client for the chat completions endpoint of an OpenAI-compatible server.

    Args:
        base_url: HTTP or HTTPS URL such as `http://localhost:8080/v1`, without credentials.
        model: The model's name on the server.
        api_key: Bearer token. If None, no key is sent, and none is read from the environment.
        timeout: Request timeout, in seconds.
        retries: Number of retries after a connection error, a timeout or a retryable status.
        max_tokens: Maximum reply length, in tokens.
        request: Fields to add to or replace in each request body. A None value removes the field.

    Raises:
        ValueError: If an argument is invalid or the `openai` package is not installed.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        timeout: float = 120.0,
        retries: int = 2,
        max_tokens: int = 512,
        request: Mapping[str, Any] | None = None,
    ) -> None:
        _validate_url(base_url)
        if not isinstance(model, str) or not model:
            raise ValueError("model must be a non-empty string that names a model on the server.")
        if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
            raise ValueError(
                "api_key is empty or contains a space, line break or non-ASCII character."
            )
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if not isinstance(request, Mapping | None):
            raise ValueError('request must map fields to values, as in {"top_p": 0.9}.')
        retries = check_count(retries, "retries", 0)
        max_tokens = check_count(max_tokens, "max_tokens")
        check_installed("openai", "rafa")
        import openai

        self.base_url, self.model, self.timeout = base_url, model, timeout
        self.request = {"max_tokens": max_tokens, **(request or {})}
        self._api_key = api_key
        self._last_accepted_query: tuple[str, str, float] | None = None
        self._refusal_count = 0
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key="unused",  # With None, the client would read OPENAI_API_KEY.
            timeout=timeout,
            max_retries=retries,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        # The client also sets headers from environment variables, which can contain credentials.
        self._headers: dict[str, Any] = {
            name: openai.Omit()
            for name in self._client.default_headers
            if name.lower() not in _ALLOWED_HEADERS | {"authorization"}
        } | {"Authorization": f"Bearer {api_key}" if api_key else openai.Omit()}

    def request_completion(self, system_prompt: str, prompt: str, temperature: float) -> str:
        """Request one chat completion.

        Args:
            system_prompt: Content of the system message.
            prompt: Content of the user message.
            temperature: Sampling temperature, unless `request` overrides it.

        Returns:
            The reply's text, with the API key redacted. Empty if the reply has no text.

        Raises:
            CallError: If the reply is truncated, or the server refuses only this prompt.
            ServerError: If the request fails for any other reason.
        """
        query, last_accepted = (system_prompt, prompt, temperature), self._last_accepted_query
        try:
            reply, finish_reason = self._send_query(query, allow_refusal=bool(last_accepted))
        except CallError:
            self._refusal_count += 1
            if last_accepted and self._refusal_count >= _MAX_CONSECUTIVE_REFUSALS:
                # If the server also refuses a query that it accepted before, the cause is not the
                # prompt (its length, for example), and this raises ServerError.
                self._send_query(last_accepted, allow_refusal=False)
            raise
        if finish_reason in _INCOMPLETE_FINISH_REASONS:
            raise CallError(f"reply truncated with finish_reason={finish_reason!r}")
        # A shorter key is a placeholder such as "x", and redacting it would corrupt replies.
        return self._redact_api_key(reply) if len(self._api_key or "") >= 8 else reply

    def _send_query(self, query: tuple[str, str, float], allow_refusal: bool) -> tuple[str, Any]:
        import openai

        is_prompt_refused = False
        try:
            completion = _parse_completion(self._post_request(*query))
        except openai.APIStatusError as error:
            is_prompt_refused = allow_refusal and error.status_code in _PROMPT_REFUSAL_STATUSES
            description = f"responded with status {error.status_code}"
            if is_prompt_refused:
                description = f"prompt refused with status {error.status_code}"
            elif error.status_code in (401, 403):  # The body often quotes part of the key.
                description += f": it {'refused the' if self._api_key else 'requires an'} API key"
            else:
                description += f": {self._quote_detail(error.body)}"
        except (openai.APITimeoutError, TimeoutError):
            description = f"did not respond within the timeout of {self.timeout:g} s"
        except _InvalidCompletionError as error:
            description = f"did not send a chat completion: {self._quote_detail(error)}"
        except openai.APIConnectionError as error:
            description = f"cannot be reached: {self._quote_detail(error.__cause__)}"
        else:
            self._last_accepted_query, self._refusal_count = query, 0
            return completion
        # Raised outside the handlers, so that no exception that contains the key is chained.
        if is_prompt_refused:
            raise CallError(description)
        raise ServerError(f"The server at {self.base_url} {description}.")

    def _post_request(self, system_prompt: str, prompt: str, temperature: float) -> bytes:
        fields = {"temperature": temperature} | self.request
        with self._client.chat.completions.with_streaming_response.create(
            model=self.model,
            messages=[
                {"role": "system", "content": system_prompt},
                {"role": "user", "content": prompt},
            ],
            extra_body={name: value for name, value in fields.items() if value is not None},
            extra_headers=self._headers,
        ) as response:
            return _read_body(response.iter_bytes(), self.timeout)

    def _redact_api_key(self, text: str) -> str:
        return text.replace(self._api_key, "[key]") if self._api_key else text

    def _quote_detail(self, detail: object) -> str:
        """Redact, truncate and escape server-supplied text for an error message."""
        if isinstance(detail, dict):
            detail = detail.get("message", detail)
        return ascii(self._redact_api_key(str(detail))[:300])


class _InvalidCompletionError(Exception):
    pass


def _validate_url(base_url: str) -> None:
    # Neither message quotes the URL, because it can contain a key.
    try:
        url = urlsplit(base_url)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except (ValueError, AttributeError):
        is_valid = False
    if not is_valid or not base_url.isprintable():
        raise ValueError("base_url must be an HTTP(S) URL such as http://localhost:8080/v1.")
    if "@" in url.netloc or url.query or url.fragment:
        raise ValueError("base_url must contain no password, query or fragment. Use api_key.")


def _read_body(chunks: Iterable[bytes], timeout: float) -> bytes:
    """Read a body under a total deadline, because the client's timeout applies per read."""
    body, deadline = bytearray(), time.monotonic() + timeout
    try:
        for chunk in chunks:
            body += chunk
            if len(body) > _MAX_REPLY_BYTES or time.monotonic() > deadline:
                break
        else:
            return bytes(body)
    except Exception as error:  # The client's HTTP library differs between its releases.
        if time.monotonic() < deadline:
            raise _InvalidCompletionError(f"the response body is incomplete: {error}") from error
    if len(body) > _MAX_REPLY_BYTES:
        raise _InvalidCompletionError(f"the response body exceeds {_MAX_REPLY_BYTES:,} bytes")
    raise TimeoutError


def _parse_completion(body: bytes) -> tuple[str, Any]:
    """Return the text and the `finish_reason` of the first choice."""
    try:
        choice = json.loads(body)["choices"][0]
        content = choice["message"].get("content")
        if isinstance(content, list):
            # Parts of other types, such as "thinking", are not part of the answer.
            parts = (part for part in content if isinstance(part, dict))
            content = "".join(part["text"] for part in parts if part.get("type") == "text")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise _InvalidCompletionError(body.decode(errors="replace")) from error
    # JSON can contain an unpaired surrogate, which could not be encoded in a later prompt.
    text = content.encode(errors="replace").decode() if isinstance(content, str) else ""
    return text, choice.get("finish_reason")

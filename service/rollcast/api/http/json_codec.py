"""Converting JSON in the place that suits its size, so that it holds up no other game."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rollcast.api.http.converters import decode_request, encode_response
from rollcast.api.http.json_text import count_agents
from rollcast.errors import InvalidInputError, OverloadedError, UnavailableError
from rollcast.serving.messages import ActRequest, ActResponse
from rollcast.settings import KIB, MIB, Limits
from rollcast.utils.offload import MAX_INLINE_BYTES, HelperProcess
from rollcast.utils.threads import DaemonThreads

Result = TypeVar("Result")

MAX_STALLED_SECONDS = 60
BYTES_PER_NUMBER = 16
_MAX_MEDIUM_BYTES = MIB
_MAX_INLINE_ANSWER_BYTES = 256 * KIB  # Writing JSON is several times as fast as reading it.


@dataclass(slots=True)
class Parser(Generic[Result]):
    """How to read one kind of request."""

    decode: Callable[[bytes, Limits], Result]
    """It may run in a helper process, so it and its result must be picklable."""
    count_agents: Callable[[bytes, int], int]
    """A lower bound, found without parsing. It may stop once it has passed the given number."""
    json_bytes: int | None = None
    """How much of the body is JSON, if the rest is binary and so quick to read."""

    def has_little_json(self, size: int) -> bool:
        return (self.json_bytes or size) <= MAX_INLINE_BYTES


_ACT = Parser(decode_request, count_agents)


class _Lane:
    """A helper process, and the bytes that wait for it."""

    def __init__(self, helper: HelperProcess, limits: Limits) -> None:
        self._helper, self._thread = helper, DaemonThreads(1, "json")
        self._limit, self._waiting = limits.max_waiting_bytes, 0

    @contextmanager
    def reserve(self, size: int, already: int = 0) -> Iterator[None]:
        """Count `size` more bytes of a message, on top of `already`. A lone message always fits."""
        if self._waiting > already and self._waiting + size > self._limit:
            raise OverloadedError(
                f"The JSON that waits to be read is at its limit of {self._limit:,} bytes "
                "(--max-waiting-bytes). Try again, or send protobuf."
            )
        self._waiting += size
        try:
            yield
        finally:
            self._waiting -= size

    async def run(self, function: Callable[..., Result], *args: Any) -> Result:
        return await self._thread.run(self._helper, function, *args)


class JsonCodec:
    """Converts small messages at once, and others in one of two helper processes.

    Medium and large messages have one each, so a tick of many agents never waits behind images.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits, self._counting = limits, DaemonThreads(1, "json-count")
        self._medium = _Lane(HelperProcess(niceness=0), limits)
        self._large = _Lane(HelperProcess(), limits)

    def decode(self, text: bytes, limits: Limits) -> ActRequest | Awaitable[ActRequest]:
        """Parse a request that has arrived whole."""
        if len(text) <= MAX_INLINE_BYTES:
            return decode_request(text, limits)
        limits.enforce("max_message_bytes", len(text), "The message's bytes")
        return self._decode_in_helper(_ACT, text)

    async def read(self, chunks: AsyncIterator[bytes]) -> ActRequest:
        """Parse an Act request as it arrives."""
        return await self.read_with(_ACT, chunks)

    async def read_with(self, parser: Parser[Result], chunks: AsyncIterator[bytes]) -> Result:
        """Parse a request as it arrives. A large one counts as waiting from then on."""
        parts, size, counted = [], 0, 0
        with ExitStack() as held:
            chunk = await anext(chunks, None)
            while chunk is not None:
                parts.append(chunk)
                if (size := size + len(chunk)) > _MAX_MEDIUM_BYTES:
                    held.enter_context(self._large.reserve(size - counted, counted))
                    counted = size
                chunk = await (_unless_stalled(chunks) if counted else anext(chunks, None))
            if counted:
                return await self._decode_large(parser, parts)
        if parser.has_little_json(size):
            return parser.decode(b"".join(parts), self._limits)
        return await self._decode_in_helper(parser, b"".join(parts))

    def encode(self, response: ActResponse) -> bytes | Awaitable[bytes]:
        """Write a response."""
        if response.actions is None:
            return encode_response(response)
        numbers = response.actions.size + sum(each.size for each in response.outputs.values())
        size = numbers * BYTES_PER_NUMBER + (0 if response.state is None else response.state.size)
        if size <= _MAX_INLINE_ANSWER_BYTES:
            return encode_response(response)
        return self.write(encode_response, response, size)

    async def write(self, encode: Callable[[Any], Result], response: object, size: int) -> Result:
        """Write any response, whose JSON will have about `size` bytes."""
        if size > _MAX_INLINE_ANSWER_BYTES:
            lane = self._large if size > 4 * _MAX_MEDIUM_BYTES else self._medium
            with suppress(UnavailableError):  # The agents have acted, so it is too late to refuse.
                return await lane.run(encode, response)
        return encode(response)

    async def _decode_in_helper(self, parser: Parser[Result], text: bytes) -> Result:
        if len(text) > _MAX_MEDIUM_BYTES:
            with self._large.reserve(len(text)):
                return await self._decode_large(parser, [text])
        with self._medium.reserve(len(text)):
            return await self._medium.run(parser.decode, text, self._limits)

    async def _decode_large(self, parser: Parser[Result], parts: list[bytes]) -> Result:
        text = await self._counting.run(b"".join, parts)
        parts.clear()
        if parser.has_little_json(len(text)):
            return await self._counting.run(parser.decode, text, self._limits)
        count = await self._counting.run(parser.count_agents, text, self._limits.max_agents)
        what = "Agents counted so far in one message"
        self._limits.enforce("max_agents", count, what, field="observations")
        return await self._large.run(parser.decode, text, self._limits)


async def _unless_stalled(chunks: AsyncIterator[bytes]) -> bytes | None:
    """The next chunk. A sender who has vanished must not keep its room for ever."""
    try:
        async with asyncio.timeout(MAX_STALLED_SECONDS):
            return await anext(chunks, None)
    except TimeoutError:
        raise InvalidInputError(
            f"No more of the body came for {MAX_STALLED_SECONDS} seconds."
        ) from None

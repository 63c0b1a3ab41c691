"""The baseline: posts a request with aiohttp, and parses its events."""

import asyncio
import json
import os
import sys
from functools import partial

import aiohttp
from timing import measure


async def ask(session: aiohttp.ClientSession) -> list[str]:
    body = {
        "model": sys.argv[1],
        "messages": [{"role": "user", "content": "Hello"}],
        "stream": True,
    }
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    async with session.post(url, json=body) as response:
        chunks = [json.loads(line[5:]) async for line in response.content if line[:7] == b"data: {"]
    return [each["choices"][0]["delta"].get("content", "") for each in chunks if each["choices"]]


async def main() -> None:
    async with aiohttp.ClientSession() as session:
        await measure(partial(ask, session))


asyncio.run(main())

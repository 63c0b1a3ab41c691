import asyncio
from pathlib import Path

import ctxflow


@ctxflow.producer
def stock(item: str):
    return ctxflow.Text(f"{item}: 12 盒", rows=[{"item": item, "boxes": 12}])


@ctxflow.producer
async def news():
    await asyncio.sleep(60)


@ctxflow.tool
def reserve(item: str):
    """Reserve one box."""
    with Path("reserved.txt").open("a") as file:
        file.write(f"{item}\n")
    return "reserved"

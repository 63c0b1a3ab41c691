"""An agent that calls its own model, and takes its messages from a ctxflow service.

python examples/agent.py SERVICE_URL MODEL QUESTION...
"""

import os
import sys

import httpx
from openai import OpenAI

url, model, *questions = sys.argv[1:]
token = {"Authorization": f"Bearer {os.environ.get('CTXFLOW_TOKEN')}"}
service, provider = httpx.Client(base_url=url, headers=token, timeout=120), OpenAI()

for question in questions:
    asked = {"flow": "assistant", "user": "ann", "session": "s", "inputs": {"message": question}}
    instance = service.post("/v1/instances", json=asked).raise_for_status().json()
    step = f"/v1/instances/{instance['run_id']}/steps/answer"
    messages = service.get(f"{step}/messages").raise_for_status().json()["messages"]

    stream = provider.chat.completions.create(model=model, messages=messages, stream=True)
    answer = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)

    service.post(f"{step}/result", json={"text": answer}).raise_for_status()
    print(answer)

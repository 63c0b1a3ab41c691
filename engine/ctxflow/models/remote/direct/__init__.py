"""The direct transport, which speaks OpenAI's chat protocol without litellm."""

"""pip install "cacheplan[litellm]"; needs ANTHROPIC_API_KEY."""

from cacheplan.integrations.litellm import completion

messages = []
for question in ("What is a prefix cache?", "What invalidates one?"):
    messages.append({"role": "user", "content": question})
    reply = completion(model="anthropic/claude-sonnet-4-6", messages=messages).choices[0].message
    messages.append(reply)
    print(reply.content)

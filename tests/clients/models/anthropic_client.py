import anthropic

client = anthropic.Anthropic(base_url="https://api.test", max_retries=0)
print(client.api_key)
question = [{"role": "user", "content": "Greet me."}]
with client.messages.stream(model="mock", max_tokens=64, messages=question) as stream:
    for text in stream.text_stream:
        print(text)
    print(stream.get_final_message().stop_reason)

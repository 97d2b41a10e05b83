import openai

client = openai.OpenAI(base_url="https://api.test/v1", max_retries=0)
print(client.api_key)
question = [{"role": "user", "content": "Greet me."}]
for chunk in client.chat.completions.create(model="mock", messages=question, stream=True):
    print(chunk.choices[0].delta.content or chunk.choices[0].finish_reason)

async function send(method, path, body) {
  const response = await fetch(`https://api.test${path}`, { method, body });
  if (!response.ok) throw new Error(`${method} ${path}: ${response.status}`);
  return Buffer.from(await response.arrayBuffer());
}

console.log((await send("GET", "/echo")).toString());
await send("PUT", "/copy", await send("GET", "/original"));

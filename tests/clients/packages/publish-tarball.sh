# An npm registry with one package.
tarball=files/greeting-1.0.0.tgz
mkdir -p site/files site/@acme package

echo 'module.exports = "hello from a tarball";' > package/index.js
echo '{"name": "@acme/greeting", "version": "1.0.0"}' > package/package.json
tar -czf site/$tarball package

digest=$(openssl dgst -sha512 -binary site/$tarball | base64 -w 0)
cat > site/@acme/greeting <<END
{
  "name": "@acme/greeting",
  "dist-tags": {"latest": "1.0.0"},
  "versions": {
    "1.0.0": {
      "name": "@acme/greeting",
      "version": "1.0.0",
      "dist": {"tarball": "https://packages.test/$tarball", "integrity": "sha512-$digest"}
    }
  }
}
END

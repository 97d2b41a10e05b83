# A sparse registry with one crate.
crate=greeting-1.0.0
mkdir -p site/files site/index/gr/ee $crate/src

echo 'pub const TEXT: &str = "hello from a crate";' > $crate/src/lib.rs
printf '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n' > $crate/Cargo.toml
tar -czf site/files/$crate.crate $crate

digest=$(sha256sum site/files/$crate.crate | cut -d ' ' -f 1)
echo '{"dl": "https://packages.test/files/{crate}-{version}.crate"}' > site/index/config.json
printf '{"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' "$digest" \
    > site/index/gr/ee/greeting

# A simple index with one wheel.
wheel=greeting-1.0-py3-none-any.whl
info=greeting-1.0.dist-info
mkdir -p site/files site/simple/greeting $info

echo 'TEXT = "hello from a wheel"' > greeting.py
printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
printf '%s,,\n' greeting.py $info/{METADATA,WHEEL,RECORD} > $info/RECORD
python -m zipfile -c site/files/$wheel greeting.py $info

digest=$(sha256sum site/files/$wheel | cut -d ' ' -f 1)
echo "<!DOCTYPE html><a href=\"/files/$wheel#sha256=$digest\">$wheel</a>" > site/simple/greeting/index.html

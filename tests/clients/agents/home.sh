#!/bin/bash
# Builds a developer's home, with the agents where their installers would put them. It mounts over
# /etc/passwd, and so runs only in a test's own mount namespace.
#
# Usage: home.sh AGENTS_FOLDER GH POSTERN
set -euo pipefail
agents=$1 gh=$2 postern=$3
home=/run/home/dev

# Usage: mount_at TARGET SOURCE
mount_at() {
    if [ -d "$2" ]; then mkdir -p "$1"; else install -D /dev/null "$1"; fi
    mount --bind -o ro "$2" "$1"
}

{ cat /etc/passwd && echo "dev:x:4242:4242::$home:/bin/bash"; } > passwd
mount --bind passwd /etc/passwd
# The test has a /run of its own. The machine's /home may hold the tests themselves.
mkdir /run/home
mkdir -m 700 $home
cd $home

# Claude Code, as from its own installer.
mkdir -p .local/{bin,share/claude/versions} .nvm/versions/node/v9.0.0/bin site
ln -s $home/.local/share/claude/versions/2 .local/bin/claude

# aider, as from `uv tool install`.
python=$home/.local/share/uv/python/cpython-3.12
venv=$home/.local/share/uv/tools/aider-chat
mkdir -p $venv/bin .local/share/uv/python
echo "home = $python/bin" > $venv/pyvenv.cfg
ln -s $python/bin/python3.12 $venv/bin/python
printf '#!%s/bin/python\nfrom aider.main import main\nexit(main())\n' $venv > $venv/bin/aider
chmod +x $venv/bin/aider
ln -s $venv/bin/aider .local/bin/aider

printf '[user]\nname = Dana Dev\nemail = dana@example.com\n' > .gitconfig
git -C site init --quiet --initial-branch main
chown -R 4242:4242 .

mount_at .local/share/claude/versions/2 "$agents/node/bin/claude"
mount_at $python "$agents/python"
mount_at $venv/lib "$agents/aider/lib"
# The other three, as from `npm install --global` under nvm.
mount_at .nvm/versions/node/v24.16.0 "$agents/node"
mount_at .local/bin/gh "$gh"
mount_at .local/bin/postern "$postern"

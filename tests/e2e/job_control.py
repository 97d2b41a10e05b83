"""Types at a shell on a terminal, which runs a command under Postern as one of its jobs.

$RUN is the start of the command line.
"""
import os, pty, select, termios, time

pid, terminal = pty.fork()
if pid == 0:
    os.execvpe("bash", ["bash", "--norc"], {**os.environ, "PS1": "outside> "})


def expect(typed, wanted):
    os.write(terminal, typed.encode())
    seen = ""
    while wanted not in seen:
        assert select.select([terminal], [], [], 60)[0], f"no {wanted!r} in {seen!r}"
        seen += os.read(terminal, 4096).decode()


def count_ticks():
    return os.path.getsize("ticks") if os.path.exists("ticks") else 0


def is_ticking(seconds):
    before = count_ticks()
    for _ in range(seconds * 20):
        time.sleep(0.05)
        if count_ticks() > before:
            return True
    return False


def cgroup_of(pid):
    """Empty for a process that is dead."""
    try:
        is_zombie = ") Z " in open(f"/proc/{pid}/stat").read()
        return "" if is_zombie else open(f"/proc/{pid}/cgroup").read()
    except OSError:
        return ""


def wait_until_raw():
    for _ in range(1200):
        if not termios.tcgetattr(terminal)[3] & termios.ISIG:
            return
        time.sleep(0.05)
    raise AssertionError("the terminal is not raw again")


expect("", "outside> ")
# A process that has left the job, and so gets no signal from the terminal.
ticker = "setsid sh -c \"while echo >> ticks; do sleep .02; done\" &"
expect(f"$RUN sh -c '{ticker} echo re$?ady; exec sed -u s/^/got-/'\n", "re0ady")
expect("one\n", "got-one")
assert is_ticking(60)
expect("\x1a", "Stopped")
expect("echo out$((1+1))side\n", "out2side")
assert not is_ticking(1), "the run goes on while Postern is stopped"
expect("fg\n", "sed -u")
assert is_ticking(60)
wait_until_raw()
expect("two\n", "got-two")

expect("\x1a", "Stopped")
expect("bg\n", "&")
assert is_ticking(60)
expect("echo still$((1+1))outside\n", "still2outside")
expect("fg\n", "sed -u")
wait_until_raw()
expect("three\n", "got-three")
expect("\x03", "outside> ")
expect("echo status $?\n", "status 130")

expect("$RUN sh -c 'kill -STOP $$; exit 5'\n", "Stopped")
expect("fg; echo status $?\n", "status 5")

expect(f"$RUN sh -c '{ticker} grep ^0:: /proc/self/cgroup > cgroup; kill -STOP $$'\n", "Stopped")
expect("kill -9 %%; echo ki$?lled\n", "ki0lled")
cgroup = open("cgroup").read().strip().rpartition("/")[2]
for _ in range(1200):
    if not any(cgroup in cgroup_of(pid) for pid in os.listdir("/proc") if pid.isdigit()):
        break
    time.sleep(0.05)
else:
    raise AssertionError("a frozen run outlives Postern")
print("done")

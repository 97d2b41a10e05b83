"""Runs its arguments, which end in a shell, on a terminal, and types at them."""
import fcntl, os, pty, struct, sys, termios

pid, terminal = pty.fork()
if pid == 0:
    sys.stdin.readline()
    os.execv(sys.argv[1], sys.argv[1:])


def resize(rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


def expect(typed, wanted):
    os.write(terminal, typed.encode())
    seen = ""
    while wanted not in seen:
        seen += os.read(terminal, 4096).decode()


resize(24, 80)
before = termios.tcgetattr(terminal)
expect("\n", "$ ")
expect("echo $(ls /dev/pts) $(tty) $(stty size)\n", "0 ptmx /dev/pts/0 24 80")
resize(50, 132)
expect("until [ \"$(stty size)\" = '50 132' ]; do sleep .1; done; echo re$?sized\n", "re0sized")
expect("sh -c 'echo wait$?ing; exec sleep 1000'\n", "wait0ing")
expect("\x1a", "Stopped")
expect("kill -9 %1; sh -c 'echo wait$?ing; exec sleep 1000'\n", "wait0ing")
expect("\x03", "$ ")
expect("echo status $?\n", "status 130")
expect("exit 3\n", "exit")
status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
print(f"status {status}, restored {termios.tcgetattr(terminal) == before}")

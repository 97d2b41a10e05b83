//! The gate of a gVisor pod, whose call a neighbour can answer until the pod is locked.

use postern_testkit::Running;

use crate::world;

/// Answers one call for each line, in the way that the line names.
const NEIGHBOUR: &str = "
import hmac, socket, sys
key, pem = bytes.fromhex(sys.argv[1]), open('../origin-ca.pem', 'rb').read()
server = socket.create_server(('198.18.0.1', 1))
server.settimeout(60)
print('ready')
earlier = None
for line in sys.stdin:
    with server.accept()[0] as gate:
        challenge = gate.recv(32, socket.MSG_WAITALL)
        gate.sendall({
            'unsigned': lambda: pem,
            'another key': lambda: hmac.digest(bytes(32), challenge + pem, 'sha256') + pem,
            'replayed': lambda: hmac.digest(key, earlier + pem, 'sha256') + pem,
            'signed': lambda: hmac.digest(key, challenge + pem, 'sha256') + pem,
        }[line.strip()]())
    earlier = challenge
    print('answered')";

#[test]
fn a_gate_with_a_key_passes_only_on_an_answer_signed_for_its_challenge() {
    let world = world();
    world.sh("ip address add 198.18.0.1/32 dev lo; mkdir -p /run/postern");
    let key = "5a".repeat(32);
    let mut neighbour = Running::start(world.command("python3").args(["-uc", NEIGHBOUR, &key]));
    assert_eq!(neighbour.line(), "ready");
    let mut command = world.postern(&["kube", "gate"]);
    let gate = Running::start(command.env("POSTERN_GATE_KEY", &key));

    // A gate that took one of the answers would not call again for the next.
    for answer in ["unsigned", "another key", "replayed", "signed"] {
        assert_eq!(world.sh("ls /run/postern"), "", "before `{answer}`");
        neighbour.write(&format!("{answer}\n"));
        assert_eq!(neighbour.line(), "answered", "{answer}");
    }
    gate.finish().ok();
    assert!(world.sh("cat /run/postern/ca.pem").contains("CERTIFICATE"));
}

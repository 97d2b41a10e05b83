//! Full-screen sessions, in tmux.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use postern_testkit::{KEY, Running};
use serde_json::{Value, json};

use super::workstation::{Agent, CLAUDE, CODEX, GEMINI, Workstation};

const PATIENCE: Duration = Duration::from_secs(90);

/// An interactive shell of the user's.
struct Terminal<'a> {
    machine: &'a Workstation,
    _server: Running,
}

impl<'a> Terminal<'a> {
    fn open(machine: &'a Workstation, agent: Agent) -> Self {
        let mut server = machine.shell("exec tmux -D -S ~/tmux -f /dev/null");
        let server = Running::start(server.env(agent.key_variable, KEY));
        machine.sh("until [ -S ~/tmux ]; do sleep 0.05; done
             tmux -S ~/tmux new-session -d -x 120 -y 50 'PS1=outside: bash --norc'");
        let terminal = Self {
            machine,
            _server: server,
        };
        terminal.wait_for("outside:");
        terminal
    }

    fn press(&self, keys: &str) {
        self.machine.sh(&format!("tmux -S ~/tmux send-keys {keys}"));
    }

    /// Answers a dialog, which ignores keys for a moment after it appears.
    fn answer(&self, question: &str, keys: &[&str]) {
        self.wait_for(question);
        for key in keys {
            sleep(Duration::from_secs(1));
            self.press(key);
        }
    }

    fn enter(&self, line: &str) {
        self.press(&format!("-l '{line}'"));
        self.wait_for(line);
        // The agents take a key that follows text at once for part of a paste.
        sleep(Duration::from_millis(500));
        self.press("Enter");
    }

    /// Returns the screen, once it shows `text`.
    #[track_caller]
    fn wait_for(&self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.machine.sh("tmux -S ~/tmux capture-pane -p");
            if screen.contains(text) {
                return screen;
            }
            assert!(Instant::now() < deadline, "no `{text}` in\n{screen}");
            sleep(Duration::from_millis(200));
        }
    }
}

#[track_caller]
fn assert_nothing_of_note_was_refused(machine: &Workstation) {
    let log = machine.log();
    let loud = log.all(json!({"decision": "refused", "quiet": null}));
    assert_eq!(loud, [&Value::Null; 0]);
}

#[test]
fn claude_code_starts_with_managed_settings_and_can_be_suspended() {
    let machine = Workstation::start();
    let terminal = Terminal::open(&machine, CLAUDE);
    terminal.enter("postern run claude --allowedTools Bash");
    terminal.answer("Trust this folder?", &["Down", "Enter"]);
    terminal.answer("ctrl+o to expand", &["C-o"]);
    terminal.answer("Managed by Acme", &["C-o"]);
    terminal.enter("Task: [[expr 6000 + 1]]");
    terminal.wait_for("Result: 6001");

    terminal.press("C-z");
    terminal.wait_for("Stopped");
    terminal.enter("expr 7000 + 1");
    terminal.wait_for("7001");
    terminal.enter("clear; fg");
    terminal.wait_for("Result: 6001");

    terminal.enter("Task: [[expr 8000 + 1]]");
    terminal.wait_for("Result: 8001");
    terminal.enter("/exit");
    terminal.wait_for("outside:");
    terminal.enter("echo status $?");
    terminal.wait_for("status 0");
    assert_nothing_of_note_was_refused(&machine);
}

#[test]
fn codex_starts_with_no_question_about_logging_in() {
    let machine = Workstation::start();
    let terminal = Terminal::open(&machine, CODEX);
    terminal.enter("postern run codex \"Task: [[expr 6000 + 1]]\"");
    terminal.answer("Trust", &["Enter"]);
    terminal.wait_for("6001");
    assert_nothing_of_note_was_refused(&machine);
}

#[test]
fn gemini_cli_starts_with_no_question_about_logging_in() {
    let machine = Workstation::start();
    let terminal = Terminal::open(&machine, GEMINI);
    terminal.enter("postern run gemini --yolo -i \"Task: [[expr 6000 + 1]]\"");
    terminal.wait_for("6001");
    assert_nothing_of_note_was_refused(&machine);
}

#[test]
fn no_refusal_is_printed_over_codexs_interface() {
    let machine = Workstation::start();
    let terminal = Terminal::open(&machine, CODEX);
    // All that the terminal is sent, as Codex could draw over a notice before it is seen.
    machine.sh("tmux -S ~/tmux pipe-pane 'cat > ~/printed'");
    machine.write(
        "site/task.sh",
        "curl -s https://gateway.test > /dev/null; expr 6000 + 1",
    );
    terminal.enter("postern run codex \"Task: [[sh task.sh]]\"");
    terminal.answer("Trust", &["Enter"]);
    terminal.wait_for("Result:");
    let refusal = json!({"decision": "refused", "host": "gateway.test"});
    assert_ne!(machine.log().count(refusal), 0);

    // Long enough for Postern to have read the record.
    sleep(Duration::from_secs(1));
    let printed = machine.read("printed");
    assert!(
        printed.contains("Result:") && !printed.contains("gateway.test"),
        "{printed}"
    );

    terminal.enter("/quit");
    terminal.wait_for("gateway.test");
}

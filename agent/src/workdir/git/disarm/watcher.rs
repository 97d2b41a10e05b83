//! Finding new repositories while a run lasts, with inotify.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fs,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::disarmer::{Disarmer, is_repository_mark};
use crate::workdir::{git::report::Report, walk::Walk, worker::StopSignal};

/// A write through `mmap` or through another hard link raises no event here, so every known
/// repository is also inspected this often.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The shortest pause between two walks, when not every folder can be watched.
const WALK_INTERVAL: Duration = Duration::from_secs(1);
/// Periodic work waits this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;
/// How many folders of a walk are visited before events get their turn.
const FOLDERS_PER_TURN: usize = 100;
const MAX_EVENTS_PER_TURN: usize = 4096;
const MAX_WATCHES: usize = 50_000;

struct Watcher<'a> {
    disarmer: &'a Mutex<Disarmer>,
    report: &'a mut Report,
    inotify: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    watch_limit: usize,
    /// The folders that have a `.git` or a `HEAD`.
    suspects: BTreeSet<PathBuf>,
    /// A folder is not watched, or events were lost.
    needs_walk: bool,
}

/// Disarms new repositories until `stop`.
pub fn watch(disarmer: &Mutex<Disarmer>, report: &mut Report, stop: &StopSignal) {
    let started = disarmer.lock().scope.started;
    let mut watcher = Watcher {
        disarmer,
        report,
        inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
        watched: HashMap::new(),
        watch_limit: watch_limit(),
        suspects: BTreeSet::new(),
        needs_walk: true,
    };
    let mut whole_tree = Walk::new(&[], started);
    let mut new_folders = Walk::new(&[], started);
    let mut next_walk = Instant::now();
    let mut next_recheck = Instant::now();
    loop {
        if watcher.needs_walk && whole_tree.is_done() && Instant::now() >= next_walk {
            watcher.needs_walk = false;
            whole_tree = Walk::new(&disarmer.lock().roots(), started);
            next_walk = Instant::now() + WALK_INTERVAL;
        }
        if new_folders.is_done() {
            new_folders = Walk::new(&[], started);
        }
        watcher.handle_events(&mut new_folders);
        watcher.advance(&mut new_folders);

        let began = Instant::now();
        watcher.advance(&mut whole_tree);
        next_walk += began.elapsed() * PAUSE_FACTOR;

        if Instant::now() >= next_recheck {
            let began = Instant::now();
            watcher.recheck();
            next_recheck = Instant::now() + RECHECK_INTERVAL.max(began.elapsed() * PAUSE_FACTOR);
        }
        let is_idle = whole_tree.is_done() && new_folders.is_done();
        let pause = if is_idle {
            RECHECK_INTERVAL
        } else {
            Duration::ZERO
        };
        if stop.wait(pause, watcher.inotify.as_ref()) {
            return;
        }
    }
}

/// The run's own tools draw on the same user's watches, so most are left for them.
fn watch_limit() -> usize {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    MAX_WATCHES.min(limit.trim().parse::<usize>().unwrap_or(8192) / 4)
}

impl Watcher<'_> {
    fn advance(&mut self, walk: &mut Walk) {
        for _ in 0..FOLDERS_PER_TURN {
            let Some(path) = walk.next_folder() else {
                return;
            };
            // Watching comes before listing, so that nothing falls between the two.
            self.add_watch(&path);
            if self.disarmer.lock().visit(walk, &path) {
                self.inspect(&path);
                self.suspects.insert(path);
            }
        }
    }

    fn add_watch(&mut self, path: &Path) {
        let events = WatchFlags::CREATE
            | WatchFlags::MOVED_TO
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::ATTRIB;
        let flags = events | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let result = match &self.inotify {
            Some(inotify) if self.watched.len() < self.watch_limit => {
                inotify::add_watch(inotify, path, flags)
            }
            _ => Err(Errno::NOSPC),
        };
        match result {
            Ok(watch) => drop(self.watched.insert(watch, path.to_owned())),
            // Opening a closed folder raises an event in the folder above it.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(_) => self.needs_walk = true,
        }
    }

    fn handle_events(&mut self, new_folders: &mut Walk) {
        let Some(inotify) = &self.inotify else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut touched = BTreeSet::new();
        let mut count = 0;
        // What the reader has buffered would be lost with it.
        while (count < MAX_EVENTS_PER_TURN || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            count += 1;
            self.needs_walk |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                self.watched.remove(&event.wd());
            }
            let (Some(folder), Some(name)) = (self.watched.get(&event.wd()), event.file_name())
            else {
                continue;
            };
            let name = OsStr::from_bytes(name.to_bytes());
            let path = folder.join(name);
            if event.events().contains(ReadFlags::ISDIR) && self.disarmer.lock().is_exposed(&path) {
                new_folders.add(path);
            }
            if is_repository_mark(name) {
                self.suspects.insert(folder.clone());
            }
            let around = folder.ancestors().filter(|it| self.suspects.contains(*it));
            touched.extend(around.map(Path::to_owned));
        }
        for path in touched {
            self.inspect(&path);
        }
    }

    fn recheck(&mut self) {
        self.suspects.retain(|path| path.is_dir());
        for path in self.suspects.clone() {
            self.inspect(&path);
        }
    }

    /// A failure is tried again at the next recheck, and reported by the last sweep.
    fn inspect(&mut self, path: &Path) {
        let _ = self.disarmer.lock().inspect(path, path, false, self.report);
    }
}

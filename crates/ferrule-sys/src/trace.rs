//! A timeline in Chrome's trace format, which Perfetto opens.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::lock;

const ENDING: &[u8] = b"\n]\n";

/// One request's events. They are appended to the file when this is dropped, so many processes can
/// share one file.
#[derive(Debug)]
pub(crate) struct Trace {
    file: PathBuf,
    events: Mutex<Vec<String>>,
}

/// An interval in the trace, which ends when this is dropped.
#[must_use]
pub struct Span<'a> {
    trace: &'a Trace,
    name: String,
    detail: String,
    started: u128,
}

impl Trace {
    pub fn new(file: PathBuf) -> Self {
        Self { file, events: Mutex::default() }
    }

    pub fn span(&self, name: String, detail: String) -> Span<'_> {
        Span { trace: self, name, detail, started: microseconds() }
    }

    fn save(&self, events: &[String]) -> io::Result<()> {
        let mut file =
            fs_err::File::options().read(true).write(true).create(true).open(&self.file)?;
        let _ = file.file().lock();
        let mut ending = Vec::new();
        let is_empty = file.metadata()?.len() == 0;
        if let Ok(place) = file.seek(SeekFrom::End(-(ENDING.len() as i64))) {
            file.read_to_end(&mut ending).and_then(|_| file.seek(SeekFrom::Start(place)))?;
        }
        if !is_empty && ending != ENDING {
            return Err(io::Error::other(format!("`{}` is not a trace", self.file.display())));
        }
        let start = if is_empty { "[\n" } else { ",\n" };
        file.write_all(&[start.as_bytes(), events.join(",\n").as_bytes(), ENDING].concat())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let events = lock(&self.events);
        if !events.is_empty()
            && let Err(error) = self.save(&events)
        {
            let _ = writeln!(io::stderr(), "ferrule: FERRULE_TRACE is not written: {error}");
        }
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Relaxed));
        let event = serde_json::json!({
            "name": self.name,
            "ph": "X",
            "ts": self.started as u64,
            "dur": microseconds().saturating_sub(self.started) as u64,
            "pid": std::process::id(),
            "tid": THREAD.with(|number| *number),
            "args": {"detail": self.detail},
        });
        lock(&self.trace.events).push(event.to_string());
    }
}

fn microseconds() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros()
}

//! Asks the servers in `DEBUGINFOD_URLS` for a debug file.
//!
//! elfutils' client library does that, so the cache, the proxies and the certificates are those of
//! GDB and perf. It is loaded only if the variable is set.
#![allow(unsafe_code)]

use std::{
    cell::OnceCell,
    env,
    ffi::{CStr, c_char, c_int, c_long, c_void},
    fs::File,
    mem,
    os::fd::FromRawFd,
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

/// How long a server may take to start sending, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same after a time-out: another server in the list may still answer.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);
/// After this many time-outs, nothing more is asked.
const MAX_TIME_OUTS: u32 = 4;
/// A download must keep up this many bytes a second.
const MIN_SPEED: u64 = 100_000;

static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
static TIME_OUTS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// Who waits for this thread's request.
    static LISTENER: OnceCell<Sender<DownloadEvent>> = const { OnceCell::new() };
}

enum DownloadEvent {
    /// So many bytes have arrived.
    Received(u64),
    Found(File),
}

type Client = *mut c_void;
type Progress = extern "C" fn(Client, c_long, c_long) -> c_int;

/// The functions of `<elfutils/debuginfod.h>`.
struct Library {
    begin: unsafe extern "C" fn() -> Client,
    set_progress: unsafe extern "C" fn(Client, Progress),
    find: unsafe extern "C" fn(Client, *const u8, c_int, *mut *mut c_char) -> c_int,
    end: unsafe extern "C" fn(Client),
}

pub(super) fn find(build_id: &[u8]) -> Option<File> {
    env::var_os("DEBUGINFOD_URLS").filter(|urls| !urls.is_empty())?;
    if build_id.is_empty() {
        return None;
    }
    let patience = patience()?;
    let library = LIBRARY.get_or_init(Library::load).as_ref()?;
    let (listener, event) = mpsc::channel();
    let build_id = build_id.to_vec();
    // A slow request is left behind, not cancelled: some versions of the library cannot cancel one
    // that has no answer yet, and others then note in the cache that the file does not exist.
    let request = move || {
        LISTENER.with(|own| own.set(listener.clone())).ok()?;
        listener.send(DownloadEvent::Found(library.request(&build_id)?)).ok()
    };
    thread::Builder::new().spawn(request).ok()?;
    let started = Instant::now();
    let mut allowed = patience;
    while let Some(left) = allowed.checked_sub(started.elapsed()) {
        match event.recv_timeout(left) {
            Ok(DownloadEvent::Received(bytes)) => {
                allowed = patience + Duration::from_secs(bytes / MIN_SPEED)
            }
            Ok(DownloadEvent::Found(file)) => return Some(file),
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    TIME_OUTS.fetch_add(1, Relaxed);
    None
}

/// What the user should know about the requests so far.
pub fn trouble() -> Option<String> {
    let cause = match LIBRARY.get()? {
        None => "DEBUGINFOD_URLS needs libdebuginfod.so.1; install it",
        Some(_) if TIME_OUTS.load(Relaxed) == 0 => return None,
        Some(_) => "a server of DEBUGINFOD_URLS was too slow; raise DEBUGINFOD_TIMEOUT",
    };
    Some(format!("some code may lack source lines: {cause}"))
}

fn patience() -> Option<Duration> {
    let asked = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| text.parse::<u32>().ok());
    let asked = asked.filter(|&seconds| seconds > 0).map(|s| Duration::from_secs(s.into()));
    match TIME_OUTS.load(Relaxed) {
        0 => Some(asked.unwrap_or(PATIENCE)),
        1..MAX_TIME_OUTS => Some(SHORT_PATIENCE),
        _ => None,
    }
}

extern "C" fn on_progress(_: Client, received: c_long, _total: c_long) -> c_int {
    let event = DownloadEvent::Received(received.try_into().unwrap_or(0));
    if LISTENER
        .with(|listener| listener.get().is_some_and(|listener| listener.send(event).is_err()))
    {
        // Nobody waits any more. Here the thread cannot disturb the libraries' clean-up at exit.
        loop {
            thread::park();
        }
    }
    0
}

impl Library {
    fn request(&self, build_id: &[u8]) -> Option<File> {
        // A length of 0 would mean a string.
        let length = c_int::try_from(build_id.len()).ok().filter(|&length| length > 0)?;
        // SAFETY: The client lives from `begin` to `end`, `build_id` has `length` bytes, and the
        // path may be null. A result that is not negative is a descriptor which the caller owns.
        unsafe {
            let client = Some((self.begin)()).filter(|client| !client.is_null())?;
            (self.set_progress)(client, on_progress);
            let descriptor = (self.find)(client, build_id.as_ptr(), length, ptr::null_mut());
            (self.end)(client);
            (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
        }
    }

    fn load() -> Option<Self> {
        // SAFETY: The name ends in a null byte. The library is never unloaded.
        let handle = unsafe { libc::dlopen(c"libdebuginfod.so.1".as_ptr(), libc::RTLD_NOW) };
        if handle.is_null() {
            return None;
        }
        // SAFETY: Each field has the type that the header gives its function.
        unsafe {
            Some(Self {
                begin: function(handle, c"debuginfod_begin")?,
                set_progress: function(handle, c"debuginfod_set_progressfn")?,
                find: function(handle, c"debuginfod_find_debuginfo")?,
                end: function(handle, c"debuginfod_end")?,
            })
        }
    }
}

/// # Safety
///
/// `library` comes from `dlopen`, and `F` is the type of a pointer to that function.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: The caller vouches for both.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
}

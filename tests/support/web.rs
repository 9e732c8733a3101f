//! A small web server on loopback that misbehaves to order, and remembers what it was asked.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

/// What happens to one request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The connection is closed after so many bytes of the body.
    Drop(usize),
    /// Nothing follows so many bytes of the body, until `release`.
    Stall(usize),
    Corrupt,
    Status(u16),
    /// 429, with these seconds in `Retry-After`.
    Busy(u32),
    Redirect(String),
    /// The content comes without a tag.
    Untagged,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }
}

#[derive(Default)]
struct State {
    files: HashMap<String, Arc<Vec<u8>>>,
    faults: HashMap<String, VecDeque<Fault>>,
    token: Option<String>,
    seen: Vec<Seen>,
    connections: Vec<TcpStream>,
    is_released: bool,
    is_closed: bool,
}

type Shared = (Mutex<State>, Condvar);

pub struct Web {
    address: SocketAddr,
    shared: Arc<Shared>,
    listener: Option<JoinHandle<()>>,
}

/// Bytes that differ from place to place, so that a misplaced part shows.
pub fn content(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(length as u64);
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}

impl Web {
    pub fn start() -> Web {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, shared) = (socket.local_addr().unwrap(), Arc::<Shared>::default());
        let ours = shared.clone();
        let listener = thread::spawn(move || {
            for stream in socket.incoming().flatten() {
                let mut state = ours.0.lock().unwrap();
                if state.is_closed {
                    break;
                }
                state.connections.retain(|it| it.peer_addr().is_ok());
                state.connections.push(stream.try_clone().unwrap());
                let shared = ours.clone();
                thread::spawn(move || {
                    let _ = stream.set_nodelay(true);
                    let mut reader = BufReader::new(&stream);
                    while serve(&shared, &mut reader).is_ok() {}
                    let _ = stream.shutdown(Shutdown::Both);
                });
            }
        });
        Web { address, shared, listener: Some(listener) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Gives its URL.
    pub fn offer(&self, path: &str, content: impl Into<Vec<u8>>) -> String {
        self.state().files.insert(path.into(), content.into().into());
        self.url(path)
    }

    pub fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.state().files.get(path).map(|it| it.to_vec())
    }

    pub fn paths(&self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.state().files.keys().cloned());
        paths.sort();
        paths
    }

    /// For the next requests of a path, one each.
    pub fn misbehave(&self, path: &str, faults: impl IntoIterator<Item = Fault>) {
        self.state().faults.entry(path.into()).or_default().extend(faults);
    }

    pub fn require_token(&self, token: &str) {
        self.state().token = Some(format!("Bearer {token}"));
    }

    /// Ends every stall, now and later.
    pub fn release(&self) {
        self.state().is_released = true;
        self.shared.1.notify_all();
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state().seen.clone()
    }

    /// The GETs of a path, less those for only its first byte.
    pub fn downloads(&self, path: &str) -> usize {
        let is_download =
            |it: &&Seen| it.method == "GET" && it.header("range") != Some("bytes=0-0");
        self.state().seen.iter().filter(|it| it.path == path).filter(is_download).count()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        self.state().is_closed = true;
        self.release();
        for connection in self.state().connections.drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
        let _ = TcpStream::connect(self.address);
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

/// An upload that is to meet a fault is answered before its body, if the client waits.
fn read_request(
    shared: &Shared,
    reader: &mut BufReader<&TcpStream>,
) -> io::Result<(Seen, Vec<u8>)> {
    let lines = reader.lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let lines = Vec::from_iter(lines);
    let mut words = lines.first().ok_or(io::ErrorKind::UnexpectedEof)?.split([' ', '?']);
    let [method, path] = [(); 2].map(|()| words.next().unwrap_or_default().to_owned());
    let pairs = lines[1..].iter().flat_map(|it| it.split_once(": "));
    let headers = pairs.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
    let seen = Seen { method, path, headers };
    if seen.header("expect").is_some() {
        if shared.0.lock().unwrap().faults.get(&seen.path).is_some_and(|it| !it.is_empty()) {
            return Ok((seen, Vec::new()));
        }
        reader.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let mut body = vec![0; seen.header("content-length").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok((seen, body))
}

/// The status, further headers and the body.
fn answer(
    state: &mut State,
    seen: &Seen,
    body: Vec<u8>,
    fault: &Option<Fault>,
) -> (u16, String, Vec<u8>) {
    let bare = |status| (status, String::new(), Vec::new());
    if state.token.is_some() && state.token.as_deref() != seen.header("authorization") {
        return bare(403);
    }
    match (fault, seen.method.as_str(), state.files.get(&seen.path).cloned()) {
        (Some(Fault::Status(status)), ..) => {
            (*status, "Content-Type: text/plain\r\n".into(), b"as ordered\n".into())
        }
        (Some(Fault::Busy(seconds)), ..) => {
            (429, format!("Retry-After: {seconds}\r\n"), Vec::new())
        }
        (Some(Fault::Redirect(to)), ..) => (307, format!("Location: {to}\r\n"), Vec::new()),
        (_, "PUT", _) => {
            state.files.insert(seen.path.clone(), body.into());
            bare(201)
        }
        (_, "POST", _) => {
            state.files.insert(format!("{}/{}", seen.path, state.files.len()), body.into());
            (200, String::new(), b"stored".into())
        }
        (_, "MKCOL" | "PROPFIND", _) => bare(405),
        (_, _, None) => bare(404),
        (_, "MOVE" | "DELETE", Some(file)) => {
            let to = seen.header("destination").and_then(|it| it.splitn(4, '/').nth(3));
            state.files.remove(&seen.path);
            state.files.extend(to.map(|it| (format!("/{it}"), file)));
            bare(204)
        }
        (_, _, Some(file)) => {
            let mut hasher = DefaultHasher::new();
            file.hash(&mut hasher);
            let tag = format!("\"{:x}\"", hasher.finish());
            let is_tagged = !matches!(fault, Some(Fault::Untagged));
            let headers = if is_tagged { format!("ETag: {tag}\r\n") } else { String::new() };
            let range =
                seen.header("range").and_then(|it| it.strip_prefix("bytes=")?.split_once('-'));
            let Some((first, last)) =
                range.filter(|_| seen.header("if-range").is_none_or(|it| it == tag))
            else {
                return (200, headers, file.to_vec());
            };
            let (first, size) = (first.parse().unwrap(), file.len());
            if first >= size {
                return (416, format!("{headers}Content-Range: bytes */{size}\r\n"), Vec::new());
            }
            let last = last.parse().unwrap_or(size - 1);
            let headers = format!("{headers}Content-Range: bytes {first}-{last}/{size}\r\n");
            (206, headers, file[first..=last].into())
        }
    }
}

fn serve(shared: &Shared, reader: &mut BufReader<&TcpStream>) -> io::Result<()> {
    let (seen, body) = read_request(shared, reader)?;
    let mut state = shared.0.lock().unwrap();
    let fault = state.faults.get_mut(&seen.path).and_then(VecDeque::pop_front);
    let (status, headers, mut body) = answer(&mut state, &seen, body, &fault);
    state.seen.push(seen.clone());
    drop(state);
    let stream = reader.get_mut();
    let head = format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    stream.write_all(head.as_bytes())?;
    match fault {
        _ if seen.method == "HEAD" => Ok(()),
        Some(Fault::Drop(count)) => {
            stream.write_all(&body[..count])?;
            Err(io::ErrorKind::ConnectionAborted.into())
        }
        Some(Fault::Stall(count)) => {
            stream.write_all(&body[..count])?;
            drop(shared.1.wait_while(shared.0.lock().unwrap(), |it| !it.is_released));
            stream.write_all(&body[count..])
        }
        Some(Fault::Corrupt) => {
            body[0] ^= 1;
            stream.write_all(&body)
        }
        _ => stream.write_all(&body),
    }
}

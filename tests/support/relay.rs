//! Stands between a client and a real server on loopback, to stop an upload at a known place.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

#[derive(Default)]
struct State {
    /// What clients have sent, on all connections.
    sent: Vec<u8>,
    limit: Option<usize>,
    has_stalled: bool,
    is_closed: bool,
}

pub struct Relay {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    listener: Option<JoinHandle<()>>,
}

fn pass_on(state: &Mutex<State>, mut client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = client.read(&mut buffer)? {
        let mut state = state.lock().unwrap();
        state.sent.extend_from_slice(&buffer[..count]);
        let total = state.sent.len();
        let stalls = state.limit.take_if(|it| total > *it).is_some();
        state.has_stalled |= stalls;
        drop(state);
        if stalls {
            return io::copy(&mut client, &mut io::sink()).map(drop);
        }
        server.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn join(state: &Mutex<State>, client: &TcpStream, server: &TcpStream) {
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*server, &mut &*client);
            let _ = client.shutdown(Shutdown::Both);
        });
        let _ = pass_on(state, client, server);
        let _ = server.shutdown(Shutdown::Both);
    });
}

impl Relay {
    /// `endpoint` is `http://ADDRESS:PORT`.
    pub fn to(endpoint: &str) -> Relay {
        let server: SocketAddr = endpoint.trim_start_matches("http://").parse().unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, state) = (socket.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        let ours = state.clone();
        let listener = thread::spawn(move || {
            for client in socket.incoming().flatten() {
                if ours.lock().unwrap().is_closed {
                    break;
                }
                let (state, server) = (ours.clone(), TcpStream::connect(server).unwrap());
                thread::spawn(move || join(&state, &client, &server));
            }
        });
        Relay { address, state, listener: Some(listener) }
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The one connection that takes the total beyond `bytes` passes nothing more on.
    pub fn stall_after(&self, bytes: usize) {
        self.state.lock().unwrap().limit = Some(bytes);
    }

    pub fn has_stalled(&self) -> bool {
        self.state.lock().unwrap().has_stalled
    }

    /// How often clients have sent `text`.
    pub fn count(&self, text: &str) -> usize {
        memchr::memmem::find_iter(&self.state.lock().unwrap().sent, text).count()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_closed = true;
        let _ = TcpStream::connect(self.address);
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

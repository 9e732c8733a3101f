//! A long, narrow line to a gateway on loopback, which can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
struct State {
    /// Towards the site, and from it.
    carried: [AtomicUsize; 2],
    open: Mutex<Vec<TcpStream>>,
    is_closed: AtomicBool,
}

pub struct SlowLine {
    /// The one that it was made for, but through the line.
    pub address: String,
    own: SocketAddr,
    state: Arc<State>,
}

/// Its buffer has no end, so only the sender can keep the queue short.
fn carry(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: Duration,
    bytes_per_s: f64,
    count: impl Fn(usize) + Send + 'static,
) {
    let (sender, queue) = mpsc::channel();
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let (mut buffer, mut free) = ([0; 16 << 10], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            free = free.max(Instant::now()) + Duration::from_secs_f64(length as f64 / bytes_per_s);
            let _ = sender.send((free + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
            count(bytes.len());
        }
        to.shutdown(Shutdown::Both)
    });
}

impl SlowLine {
    pub fn to(address: &str, round_trip_ms: u64, bytes_per_s: f64) -> SlowLine {
        let place = address.split(['@', '#']).nth(1).unwrap();
        let (site, listener) =
            (place.parse::<SocketAddr>().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (own, state) = (listener.local_addr().unwrap(), Arc::<State>::default());
        let line = SlowLine {
            address: address.replace(place, &own.to_string()),
            own,
            state: state.clone(),
        };
        thread::spawn(move || {
            for pilot in listener.incoming().flatten().take_while(|_| !state.is_closed.load(SeqCst))
            {
                let Ok(site) = TcpStream::connect(site) else { continue };
                for (way, (from, to)) in [(&pilot, &site), (&site, &pilot)].into_iter().enumerate()
                {
                    let (state, [from, to]) =
                        (state.clone(), [from, to].map(|it| it.try_clone().unwrap()));
                    let count = move |length| _ = state.carried[way].fetch_add(length, SeqCst);
                    carry(from, to, Duration::from_millis(round_trip_ms / 2), bytes_per_s, count);
                }
                state.open.lock().unwrap().extend([pilot, site]);
            }
        });
        line
    }

    /// The bytes that have reached the site, and its pilots.
    pub fn carried(&self) -> [usize; 2] {
        self.state.carried.each_ref().map(|it| it.load(SeqCst))
    }

    /// What is on its way is lost. New connections work.
    pub fn cut(&self) {
        self.state.open.lock().unwrap().drain(..).for_each(|it| _ = it.shutdown(Shutdown::Both));
    }
}

impl Drop for SlowLine {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        let _ = TcpStream::connect(self.own);
        self.cut();
    }
}

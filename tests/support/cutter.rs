//! Stands before a gateway on loopback, and cuts a connection when a test says so.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::Site;

/// It is given the bytes that a connection has carried in one direction, and whether that is to
/// the client.
type Rule = Box<dyn FnMut(usize, bool) -> bool + Send>;

struct State {
    server: String,
    rule: Option<Rule>,
    is_closed: bool,
}

pub struct Cutter {
    own: SocketAddr,
    state: Arc<Mutex<State>>,
    listener: Option<JoinHandle<()>>,
}

fn pass_on(state: &Mutex<State>, mut from: &TcpStream, mut to: &TcpStream, is_answer: bool) {
    let (mut buffer, mut total) = (vec![0; 64 << 10], 0);
    let _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        total += count;
        let cuts = state.lock().unwrap().rule.take_if(|rule| rule(total, is_answer)).is_some();
        if cuts || to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

impl Cutter {
    pub fn before(site: &Site) -> Cutter {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = State { server: String::new(), rule: None, is_closed: false };
        let (own, state) = (socket.local_addr().unwrap(), Arc::new(Mutex::new(state)));
        let ours = state.clone();
        let listener = thread::spawn(move || {
            for client in
                socket.incoming().flatten().take_while(|_| !ours.lock().unwrap().is_closed)
            {
                let (state, server) = (ours.clone(), ours.lock().unwrap().server.clone());
                let Ok(server) = TcpStream::connect(server) else { continue };
                thread::spawn(move || {
                    thread::scope(|scope| {
                        scope.spawn(|| pass_on(&state, &server, &client, true));
                        pass_on(&state, &client, &server, false);
                    })
                });
            }
        });
        let cutter = Cutter { own, state, listener: Some(listener) };
        cutter.lead_to(Some(site));
        cutter
    }

    /// For a site that is stopped, and so gives up its port.
    pub fn lead_to(&self, site: Option<&Site>) {
        let server = site.map(|it| it.gateway_url().replace("https://", ""));
        self.state.lock().unwrap().server = server.unwrap_or_default();
    }

    /// A new token's address, by way of this.
    pub fn token(&self, site: &Site, name: &str) -> String {
        let server = self.state.lock().unwrap().server.clone();
        site.token(name).replace(&server, &self.own.to_string())
    }

    /// What makes the rule true is lost, with its connection. That happens once.
    pub fn cut(&self, rule: impl FnMut(usize, bool) -> bool + Send + 'static) {
        self.state.lock().unwrap().rule = Some(Box::new(rule));
    }

    /// Loses the answer to the next request that changes the site, and then calls `meanwhile`.
    pub fn lose_answer(&self, site: &Site, mut meanwhile: impl FnMut() + Send + 'static) {
        let path = site.control.join("journal/head");
        let before = std::fs::read(&path).ok();
        self.cut(move |_, is_answer| {
            (is_answer && std::fs::read(&path).ok() != before).then(&mut meanwhile).is_some()
        });
    }

    pub fn has_cut(&self) -> bool {
        self.state.lock().unwrap().rule.is_none()
    }
}

impl Drop for Cutter {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_closed = true;
        let _ = TcpStream::connect(self.own);
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

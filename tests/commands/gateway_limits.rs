//! The gateway as a process, and what it does with clients that take too much.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::visitor::{REST, Visitor, shell};
use crate::support::{Site, TWO_CORES, is_alive, signal, wait_until};

/// All that comes until the gateway closes the connection, which it must do.
#[track_caller]
fn rest_of(mut connection: impl Read) -> String {
    let mut said = Vec::new();
    let error = connection.read_to_end(&mut said).err().map(|it| it.kind());
    assert_ne!(error, Some(ErrorKind::WouldBlock), "it is still open");
    String::from_utf8_lossy(&said).into()
}

fn head(visitor: &Visitor, line: &str, more: &str) -> String {
    format!(
        "{line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n{more}\r\n\r\n",
        visitor.token
    )
}

#[test]
fn the_gateway_comes_back_when_killed_and_goes_with_its_manager() {
    let site = Site::with_gateway("", "");
    let (ann, first) = (Visitor::new(&site, "ann"), site.gateway_pid());
    let id = ann.submit(&shell("true", ""));
    signal(first, Signal::SIGKILL);
    wait_until("it has gone", || !is_alive(first));
    // The manager has kept the socket, so even now no connection is refused.
    let mut connection = ann.connect("127.0.0.1");
    connection
        .write_all(head(&ann, &format!("GET {REST}/jobs"), "Connection: close").as_bytes())
        .unwrap();
    assert!(rest_of(connection).contains(&format!("<id>{id}</id>")));

    let second = site.gateway_pid();
    signal(site.manager_pid().unwrap(), Signal::SIGKILL);
    wait_until("it has gone with the manager", || !is_alive(second));
    site.ok("gridmill start");
    let (third, address) = (site.gateway_pid(), Visitor::new(&site, "ann").address());
    site.configure(TWO_CORES);
    site.ok("gridmill reload");
    wait_until("nothing listens", || !is_alive(third) && TcpStream::connect(address).is_err());
}

#[test]
fn a_port_that_is_taken_is_reported_and_tried_again() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap();
    let site = Site::with_config(&format!("{TWO_CORES}[gateway]\nlisten = \"{address}\""));
    site.fails("gridmill start", 1, &format!("cannot listen on {address}"));
    assert!(site.ok("gridmill status").contains("down; cannot listen"));
    site.ok("submit --wait true");
    drop(other);
    assert_eq!(site.gateway_url(), format!("https://{address}"));
}

#[test]
fn oversized_bodies_are_refused_whether_or_not_they_say_so() {
    let site = Site::with_gateway("", "max_upload = \"1M\"\n[socket]\nmax_request = \"1M\"");
    let ann = Visitor::new(&site, "ann");
    let id = ann.submit(&shell("cat in", r#"(inputFiles=(in ""))"#));
    for (line, key) in [
        (format!("POST {REST}/jobs?action=new"), "max_request"),
        (format!("PUT {REST}/jobs/{id}/session/in"), "max_upload"),
    ] {
        let mut connection = ann.connect("127.0.0.1");
        connection.write_all(head(&ann, &line, "Content-Length: 1048577").as_bytes()).unwrap();
        let said = rest_of(connection);
        assert!(said.starts_with("HTTP/1.1 413") && said.contains(key), "{said}");

        let mut connection = ann.connect("127.0.0.1");
        connection
            .write_all(
                head(&ann, &line, "Transfer-Encoding: chunked\r\nConnection: close").as_bytes(),
            )
            .unwrap();
        write!(connection, "100001\r\n{}\r\n0\r\n\r\n", "x".repeat(0x100001)).unwrap();
        assert!(rest_of(connection).starts_with("HTTP/1.1 413"));
    }
    let mut connection = ann.connect("127.0.0.1");
    let _ = connection
        .write_all(head(&ann, "GET /arex/rest", &format!("A: {}", "a".repeat(70_000))).as_bytes());
    assert!(!rest_of(connection).starts_with("HTTP/1.1 200"));

    site.await_reason(&id, "upload");
    assert_eq!(ann.rest("PUT", &format!("jobs/{id}/session/in"), vec![b'x'; 1 << 20]).status, 200);
    ann.await_state(&id, "FINISHED");
}

#[test]
fn slow_senders_are_cut_off_and_leave_no_part_of_a_file() {
    let site = Site::with_gateway("", "timeout = \"2s\"");
    let ann = Visitor::new(&site, "ann");
    let id = ann.submit(&shell("cat in", r#"(inputFiles=(in ""))(stdout=o)"#));
    let silent = ann.connect("127.0.0.1");
    let mut headless = ann.connect("127.0.0.1");
    headless.write_all(b"GET /arex/rest HTTP/1.1\r\nHost").unwrap();
    let mut dripping = ann.connect("127.0.0.1");
    let line = format!("PUT {REST}/jobs/{id}/session/in");
    dripping.write_all(head(&ann, &line, "Content-Length: 2000000").as_bytes()).unwrap();
    dripping.write_all(&[b'x'; 1_500_000]).unwrap();
    ann.await_state(&ann.submit(&shell("true", "")), "FINISHED");

    // It never pauses for as long as the timeout.
    dripping.sock.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    wait_until("the drip is cut off", || {
        let _ = dripping.write_all(b"x");
        dripping.read(&mut [0]).err().is_none_or(|it| it.kind() != ErrorKind::WouldBlock)
    });
    assert_eq!([rest_of(&silent.sock), rest_of(headless)], ["", ""]);
    wait_until("it is logged", || {
        site.gateway_log().contains("408: the request was sent too slowly")
    });
    assert_eq!(site.ok("find control/work -path '*uploads*' -type f"), "");

    assert_eq!(
        Visitor::new(&site, "ann").rest("PUT", &format!("jobs/{id}/session/in"), "all").status,
        200
    );
    site.await_state(&id, "finished");
    assert_eq!(site.ok(&format!("show --stdout {id}")), "all");
}

#[test]
fn a_flood_of_refusals_or_of_ids_is_bounded() {
    let site = Site::with_gateway("", "");
    let ann = Visitor::new(&site, "ann");
    (0..600).for_each(|_| assert_eq!(ann.send("GET", "/nowhere", &[], b"").status, 404));
    assert!((200..400).contains(&site.gateway_log().matches("/nowhere").count()));
    let ids = format!("<jobs>{}</jobs>", "<job><id>1</id></job>".repeat(20_001));
    assert_eq!(ann.rest("POST", "jobs?action=info", ids).status, 413);
}

#[test]
fn one_address_cannot_take_all_connections() {
    let site = Site::with_gateway("", "max_connections = 5\nmax_connections_per_address = 3");
    let ann = Visitor::new(&site, "ann");
    let served = |from| {
        let (mut connection, mut status) = (ann.connect(from), [0; 12]);
        connection.write_all(head(&ann, "GET /arex/rest", "A: b").as_bytes()).ok()?;
        connection.read_exact(&mut status).ok()?;
        (&status == b"HTTP/1.1 200").then_some(connection)
    };
    let crowd = [(); 3].map(|()| served("127.0.0.2").unwrap());
    assert!(served("127.0.0.2").is_none());
    let others = ["127.0.0.3", "127.0.0.4"].map(|from| served(from).unwrap());
    assert!(served("127.0.0.5").is_none());
    assert!(site.gateway_log().contains("max_connections_per_address"));
    drop((crowd, others));
    wait_until("there is room again", || served("127.0.0.2").is_some());
}

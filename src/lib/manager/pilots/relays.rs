//! The relays by which pilots in queues over ssh call home: one for each crew in each such queue,
//! from when the crew first wants a pilot there until it has none and wants none.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use super::commission::gateway_address;
use crate::backend::{self, RelayNews, RelayOrder};
use crate::config::Config;
use crate::control::Control;
use crate::job::Digest;
use crate::net::Address;
use crate::pilot;
use crate::sys::channel::Channel;
use crate::sys::deputy::{self, Duty};

/// Before a keeper that has gone is replaced.
const PAUSE: Duration = Duration::from_secs(2);

/// A pilot queue, and the account whose pilots they are.
type Crew = (Arc<str>, Arc<str>);

/// The thread or deputy that keeps one relay running, and stops it when this is dropped.
struct Keeper {
    coming: mpsc::Receiver<Result<Channel>>,
    channel: Option<Channel>,
    hired: Instant,
    has_gone: bool,
    token: String,
    news: Option<RelayNews>,
}

#[derive(Default)]
pub struct Relays(BTreeMap<(Crew, Arc<str>), Keeper>);

impl Relays {
    /// Whether that queue's pilots in `via` need one.
    pub fn is_needed(config: &Config, queue: &str, via: &str) -> bool {
        config.queue.get(queue).is_some_and(|it| it.relay.is_none())
            && config.queue.get(via).is_some_and(|it| it.ssh.is_some())
    }

    /// Has it run. None while it is starting.
    pub fn address(
        &mut self,
        control: &Control,
        config: &Config,
        crew: &Crew,
        via: &Arc<str>,
    ) -> Result<Option<Address>> {
        let key = (crew.clone(), via.clone());
        let keeper =
            match self.0.remove(&key).filter(|it| !it.has_gone || it.hired.elapsed() < PAUSE) {
                Some(keeper) => keeper,
                None => match gateway_address(control, config)? {
                    Some(gateway) => Keeper::hire(control, config, crew, via, gateway)?,
                    None => return Ok(None),
                },
            };
        let keeper = self.0.entry(key).or_insert(keeper);
        keeper.listen();
        let Some(place) = keeper.news.clone().transpose().map_err(Error::msg)? else {
            return Ok(None);
        };
        let pin = Some(pilot::relay::pin_for(&keeper.token)?);
        Ok(Some(Address { token: None, pin, ..format!("https://{place}").parse()? }))
    }

    pub fn retain(&mut self, is_active: impl Fn(&Crew) -> bool) {
        self.0.retain(|(crew, _), _| is_active(crew));
    }
}

impl Keeper {
    fn hire(
        control: &Control,
        config: &Config,
        (queue, user): &Crew,
        via: &str,
        gateway: Address,
    ) -> Result<Keeper> {
        let name = Digest::of(format!("{queue} {user} {via}").as_bytes()).letters(12);
        let token = control.pilot_credentials()?.mint_for_relay(&name);
        // The name by which others know this host need not lead to it from here.
        let reached = match config.gateway.listen.filter(|it| it.port() != 0) {
            Some(it) if !it.ip().is_unspecified() => (it.ip().to_string(), it.port()),
            Some(it) if it.is_ipv4() => (Ipv4Addr::LOCALHOST.to_string(), it.port()),
            Some(it) => (Ipv6Addr::LOCALHOST.to_string(), it.port()),
            None => (gateway.host_and_port().0.into(), gateway.host_and_port().1),
        };
        let home = control.batch_home(via, config.queue(via)?);
        let deputed = control.estate().map(|estate| (home.for_user(estate, user), user.clone()));
        let (home, user) = deputed.map_or((home, None), |(home, user)| (home, Some(user)));
        let order = RelayOrder {
            home,
            name,
            worker: config.queue(queue)?.worker.clone(),
            upstream: Address { token: Some(token.clone()), ..gateway }.line(),
            gateway: reached,
        };
        let (sender, coming) = mpsc::channel();
        let hand_over = move |channel: Result<Channel>| {
            let _ = sender.send(channel.map(|mut it| {
                it.send(&order);
                it
            }));
        };
        let thread = std::thread::Builder::new().name("relay".into());
        if let Some(user) = user {
            thread.spawn(move || hand_over(deputy::start(&user, Duty::Relay)))?;
        } else {
            let (ours, theirs) = UnixStream::pair()?;
            let theirs = Channel::new(theirs)?;
            hand_over(Channel::new(ours).map_err(Into::into));
            thread.spawn(move || backend::serve_relay(theirs))?;
        }
        Ok(Keeper {
            coming,
            channel: None,
            hired: Instant::now(),
            has_gone: false,
            token,
            news: None,
        })
    }

    fn listen(&mut self) {
        match self.coming.try_recv() {
            Ok(Ok(channel)) => self.channel = Some(channel),
            Ok(Err(error)) => (self.has_gone, self.news) = (true, Some(Err(format!("{error:#}")))),
            Err(_) => {}
        }
        let Some(channel) = &mut self.channel else { return };
        channel.flush();
        channel.fill();
        while let Some(news) = channel.take::<RelayNews>() {
            match &news {
                _ if self.news.as_ref() == Some(&news) => {}
                Ok(place) => log::info!("a relay for pilots listens at {place:.300}"),
                Err(why) => log::warn!("{why:.600}"),
            }
            self.news = Some(news);
        }
        if channel.is_closed() {
            (self.has_gone, self.news) = (true, None);
        }
    }
}

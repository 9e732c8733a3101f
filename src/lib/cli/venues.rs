//! The sites that a command's ids lead to, and the `@north` on the ids that it prints.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::output::{Console, json_line};
use super::{Place, Usage, is_closed_pipe};
use crate::config::check_name;
use crate::job::Selector;
use crate::site::abroad::{Abroad, Link, saved};
use crate::site::{self, Caller, Selection, Site};

/// The name that a site's ids end in. The local one has none.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(Option<Arc<str>>);

impl Tag {
    pub fn on<T: Display>(&self, id: T) -> impl Display + use<T> {
        let name = self.0.clone();
        fmt::from_fn(move |out| {
            write!(out, "{id}")?;
            name.iter().try_for_each(|name| write!(out, "@{name}"))
        })
    }

    /// Another site's object gets `site`, and its `id` the tag.
    pub fn json(&self, out: &mut impl Write, object: &impl Serialize) -> io::Result<()> {
        let Some(name) = &self.0 else { return json_line(out, object) };
        let mut object = serde_json::to_value(object)?;
        if let Some(fields) = object.as_object_mut() {
            if let Some(serde_json::Value::String(id)) = fields.get_mut("id") {
                *id += &format!("@{name}");
            }
            fields.insert("site".into(), (**name).into());
        }
        json_line(out, &object)
    }
}

pub struct Venue {
    pub site: Box<dyn Site>,
    pub tag: Tag,
    pub link: Option<Link>,
}

impl Venue {
    pub fn local(site: Box<dyn Site>) -> Venue {
        Venue { site, tag: Tag::default(), link: None }
    }

    pub fn remote(link: Link) -> Venue {
        let tag = Tag(Some(link.title().into()));
        Venue { site: Box::new(Abroad::new(link.clone())), tag, link: Some(link) }
    }

    /// Who owns the user's jobs there.
    pub fn identity(&self) -> Result<String> {
        match &self.link {
            Some(link) => Ok(link.welcome()?.identity.clone()),
            None => Ok(Caller::this_process().identity),
        }
    }
}

/// Gives a name to a site that is known only by its address, and saves it so that its ids work.
pub fn christen(link: Link, console: &mut Console) -> Result<Link> {
    if link.name().is_some() {
        return Ok(link);
    }
    let (own, url) = (&link.welcome()?.name, &link.address().url);
    check_name(own).with_context(|| format!("the name of {url}"))?;
    let name = match saved::remember(&link) {
        Ok((name, false)) => name,
        Ok((name, true)) => {
            console.say(format_args!(
                "saved {url} as {name}, so that its ids work; `gridmill disconnect {name}` forgets it"
            ));
            name
        }
        Err(error) if saved::find(own).is_ok_and(|it| it.is_none()) => {
            console
                .say(format_args!("warning: ids that end in @{own} will need --site: {error:#}"));
            own.clone()
        }
        Err(error) => return Err(error),
    };
    Ok(link.named(&name))
}

/// Each is opened when it is first needed.
pub struct Venues<'a> {
    place: &'a Place,
    named: Vec<Link>,
    open: Vec<Venue>,
}

/// A venue's place among the open ones, and what is asked of it.
pub type Share = (usize, Selection);

impl<'a> Venues<'a> {
    pub fn of(place: &'a Place) -> Result<Venues<'a>> {
        Ok(Venues { place, named: place.links()?, open: Vec::new() })
    }

    pub fn at(&mut self, place: usize) -> &mut Venue {
        &mut self.open[place]
    }

    fn enter(&mut self, link: Option<Link>, console: &mut Console) -> Result<usize> {
        let link = link.map(|it| christen(it, console)).transpose()?;
        if let Some(place) = self.find(link.as_ref().and_then(Link::name)) {
            return Ok(place);
        }
        self.open.push(match link {
            Some(link) => Venue::remote(link),
            None => Venue::local(site::open(&self.place.own_path()?)?),
        });
        Ok(self.open.len() - 1)
    }

    fn find(&self, name: Option<&str>) -> Option<usize> {
        self.open.iter().position(|it| it.tag.0.as_deref() == name)
    }

    /// For a command that goes on for long, since a control directory may be made or moved.
    pub fn reopen(&mut self) -> Result<()> {
        if let Some(place) = self.find(None) {
            self.open[place].site = site::open(&self.place.own_path()?)?;
        }
        Ok(())
    }

    /// Where an id leads. It is left as that site knows it.
    pub fn follow(&mut self, id: &mut Selector, console: &mut Console) -> Result<usize> {
        let Some(name) = &id.site else {
            if self.named.len() > 1 {
                bail!(Usage(format!("several sites are named, so write {id} as {id}@SITE")));
            }
            return self.enter(self.named.first().cloned(), console);
        };
        let mut place = self.find(Some(name));
        if place.is_none()
            && let Some(known) = saved::find(name)?
        {
            place = Some(self.enter(Some(known.link()), console)?);
        }
        if place.is_none() {
            for link in self.named.clone() {
                self.enter(Some(link), console)?;
            }
        }
        match place.or_else(|| self.find(Some(name))) {
            Some(place) => {
                id.site = None;
                Ok(place)
            }
            // The local site knows whether that is its own name.
            None => self.enter(None, console),
        }
    }

    /// With no ids, every site that is named gets the filters.
    pub fn divide(
        &mut self,
        mut selection: Selection,
        console: &mut Console,
    ) -> Result<Vec<Share>> {
        let (ids, mut shares) = (std::mem::take(&mut selection.ids), Vec::<Share>::new());
        let mut add = |place: usize, id: Option<Selector>| {
            let at = shares.iter().position(|it| it.0 == place).unwrap_or_else(|| {
                shares.push((place, selection.clone()));
                shares.len() - 1
            });
            shares[at].1.ids.extend(id);
        };
        match &self.named[..] {
            _ if !ids.is_empty() => {}
            [] | [_] => add(self.enter(self.named.first().cloned(), console)?, None),
            _ => {
                for link in self.named.clone() {
                    let entered = self.enter(Some(link), console).map(|place| add(place, None));
                    pass_over(entered, console)?;
                }
            }
        }
        let mut lost = Vec::new();
        for mut id in ids {
            if !lost.contains(&id.site) {
                let name = id.site.clone();
                let found = self.follow(&mut id, console).map(|place| add(place, Some(id)));
                lost.extend(found.is_err().then_some(name));
                pass_over(found, console)?;
            }
        }
        Ok(shares)
    }

    /// Of several sites, one that fails is reported and the rest proceed.
    pub fn each(
        &mut self,
        selection: Selection,
        console: &mut Console,
        mut visit: impl FnMut(&mut Venue, Selection, &mut Console) -> Result<()>,
    ) -> Result<()> {
        for (place, selection) in self.divide(selection, console)? {
            pass_over(visit(self.at(place), selection, console), console)?;
        }
        Ok(())
    }
}

/// Reports a failure, unless it must end the command.
pub fn pass_over(outcome: Result<()>, console: &mut Console) -> Result<()> {
    match outcome {
        Err(error) if !is_closed_pipe(&error) && !error.is::<Usage>() => {
            console.complain(format_args!("{error:#}"));
            Ok(())
        }
        outcome => outcome,
    }
}

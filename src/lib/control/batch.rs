//! What a control directory keeps for its batch queues.

use super::Control;
use crate::backend::{Actor, Home};
use crate::config::Queue;

impl Control {
    pub fn batch_home(&self, name: &str, queue: &Queue) -> Home {
        Home {
            actor: self.estate().map_or(Actor::Owner, |_| Actor::Service),
            name: name.into(),
            queue: queue.clone(),
            site: self.site_id().into(),
            member: self.member_id(),
            root: self.estate().map_or(self.root(), |it| it.root()).into(),
            run: self.root.join("run"),
            own: self.root.join("batch").join(name),
        }
    }
}

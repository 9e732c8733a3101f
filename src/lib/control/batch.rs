//! What a control directory keeps for its batch queues.

use super::Control;
use crate::backend::Home;
use crate::config::Queue;

impl Control {
    pub fn batch_home(&self, name: &str, queue: &Queue) -> Home {
        Home {
            name: name.into(),
            queue: queue.clone(),
            site: self.site_id().into(),
            member: self.member_id(),
            root: self.root.clone(),
            run: self.root.join("run"),
            own: self.root.join("batch").join(name),
        }
    }
}

//! A control directory seen from a host that is not its home: read in place, changed by request.

use anyhow::{Error, Result};

use super::direct::Direct;
use super::{Caller, Reply, Request, Site};
use crate::control::Control;

pub struct Guest {
    pub control: Control,
    pub direct: Direct,
}

impl Site for Guest {
    fn call(&mut self, request: Request) -> Result<Reply> {
        use Request::*;
        if !matches!(
            request,
            Submit { .. } | Act { .. } | Drain { .. } | Pause { .. } | Close { .. } | Overview {}
        ) {
            return self.direct.call(request);
        }
        let answer = self.control.ask_home(&serde_json::to_vec(&request)?)?;
        serde_json::from_slice::<Result<Reply, String>>(&answer)?.map_err(Error::msg)
    }
}

/// The home host's side. Only the directory's owner can have left the request.
pub fn serve(control: &Control, request: &[u8]) -> Vec<u8> {
    let mut site = Direct::new(control.clone(), Caller::this_process());
    let reply = serde_json::from_slice(request).map_err(Error::from).and_then(|ask| site.call(ask));
    serde_json::to_vec(&reply.map_err(|error| format!("{error:#}"))).unwrap_or_default()
}

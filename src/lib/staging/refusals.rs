//! Lets ureq see a final answer that comes in place of `100 Continue`.
//!
//! On a new connection ureq 3.6 leaves that answer in its buffer and waits for more, so a refusal
//! or a redirect of an upload would look like a stall.

use ureq::Error;
use ureq::unversioned::transport::{Buffers, ConnectionDetails, Connector, NextTimeout, Transport};

#[derive(Debug)]
pub struct EarlyRefusals;

#[derive(Debug)]
pub struct Watched<T> {
    inner: T,
    /// The buffer has been pointed out since the last write.
    has_reminded: bool,
}

impl<T: Transport> Connector<T> for EarlyRefusals {
    type Out = Watched<T>;

    fn connect(
        &self,
        _: &ConnectionDetails,
        inner: Option<T>,
    ) -> Result<Option<Watched<T>>, Error> {
        Ok(inner.map(|inner| Watched { inner, has_reminded: false }))
    }
}

impl<T: Transport> Transport for Watched<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.has_reminded = false;
        self.inner.transmit_output(amount, timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        let input = self.inner.buffers().input();
        if !self.has_reminded
            && input.starts_with(b"HTTP/")
            && memchr::memmem::find(input, b"\r\n\r\n").is_some()
        {
            self.has_reminded = true;
            return Ok(true);
        }
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }

    fn is_tls(&self) -> bool {
        self.inner.is_tls()
    }
}

//! Holding what a job asks for after or beside its run, mail and a lifetime, against the site.

use crate::config::Config;
use crate::describe::mail;
use crate::job::units::show_seconds;
use crate::job::{Description, check_address};
use crate::site::Caller;

pub fn fit(job: &mut Description, config: &Config, caller: &Caller, warnings: &mut Vec<String>) {
    job.lifetime_s.take_if(|seconds| *seconds == 0);
    if let Some(limit) = config.lifetime_s().filter(|limit| job.lifetime_s > Some(*limit)) {
        warnings.push(format!("this site keeps an ended job for only {}", show_seconds(limit)));
    }
    if config.mail.command.is_some() {
        let unsent = mail::take_over(job).into_iter();
        warnings.extend(unsent.map(|kind| format!("gridmill sends no mail for {kind}")));
    } else if mail::is_passed_on(job) {
        // The batch system sends it, and any other queue says that it ignores the option.
        job.notify.clear();
    } else if !job.notify.is_empty() {
        warnings.push("no mail will be sent: gridmill.toml has no [mail] command".into());
    }
    job.notify.retain_mut(|notify| {
        if notify.address.is_empty() {
            // The account behind a DN or a JWT is not their own, and neither is its mailbox.
            let is_mapped = caller.identity.contains('/');
            notify.address = if is_mapped { &caller.identity } else { &caller.account }.clone();
        }
        let fault = match check_address(&notify.address) {
            Err(_) => "it is no mail address; give --mail-user",
            Ok(()) if notify.states.is_empty() => "the job does not say when; give --mail-type",
            Ok(()) => return true,
        };
        warnings.push(format!("no mail will be sent to {}: {fault}", notify.address));
        false
    });
}

//! Asking `slurmctld` about licences and jobs, and keeping the reservation that limits their use.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::listing::{self, JOB_FORMAT, field};
use super::{Shared, Survey, Units, units_of};
use crate::job::{Amount, Name, check_resource_name};
use crate::ledger::Ledger;
use crate::pool::feed::program::{self, excerpt};
use crate::sys::host;

const RESERVATION: &str = "gridmill";
const NAMED: &str = "ReservationName=gridmill";
/// Even an "infinite" reservation ends after a year, so it is extended while half of that is left.
const LEAST_LEFT_S: i64 = 180 * 24 * 3600;
const MAX_OUTPUT_BYTES: usize = 256 << 20;

struct Reservation {
    blocked: BTreeMap<String, Amount>,
    is_active: bool,
    is_ending: bool,
}

pub struct Controller {
    timeout: Duration,
    pub shared: Shared,
    /// These two are as of the last look, and by Slurm's names.
    totals: BTreeMap<String, Amount>,
    reservation: Option<Reservation>,
}

impl Controller {
    /// With no licences named, it shares those that the pool has and those that were shared before.
    pub fn new(named: &[String], ledger: &Ledger, timeout: Duration) -> Result<Controller> {
        let mut controller =
            Controller { timeout, shared: Shared::new(), totals: [].into(), reservation: None };
        controller.read_licences()?;
        let Controller { shared, totals, reservation, .. } = &mut controller;
        let has = match totals.keys().take(20).join(", ") {
            none if none.is_empty() => "none".into(),
            some => some,
        };
        // A remote licence is NAME@SERVER.
        let namesake = |licence: &str| Name::from(licence.split('@').next().unwrap_or(licence));
        for text in named {
            let (resource, licence) = (text.split_once('='))
                .map_or_else(|| (namesake(text), &**text), |(name, it)| (name.into(), it));
            ledger.settings(&resource)?;
            ensure!(
                totals.contains_key(licence),
                "Slurm has no licence {licence:?} (it has {has}); add Licenses={licence}:COUNT to \
                 slurm.conf and run `scontrol reconfigure`"
            );
            shared.insert(licence.into(), resource);
        }
        for licence in totals.keys().filter(|_| named.is_empty()) {
            let resource = namesake(licence);
            let was_shared =
                reservation.as_ref().is_some_and(|it| it.blocked.contains_key(licence));
            if was_shared || ledger.settings(&resource).is_ok() {
                check_resource_name(&resource)?;
                shared.insert(licence.clone(), resource);
            }
        }
        ensure!(
            !shared.is_empty(),
            "no licence of Slurm's (it has {has}) is a resource of the pool; add \
             Licenses=NAME:COUNT to slurm.conf, or run `gres set NAME COUNT`"
        );
        if let Some(resource) = shared.values().duplicates().next() {
            bail!("several of Slurm's licences would stand for {resource}; name the one to share");
        }
        Ok(controller)
    }

    fn run(&self, name: &str, arguments: &[&str]) -> Result<String> {
        let mut command = Command::new(name);
        // These would hide jobs, or turn the commands to another cluster.
        let steering = [&b"SQUEUE_"[..], b"SCONTROL_", b"SLURM_CLUSTERS"];
        for (variable, _) in std::env::vars_os() {
            if steering.iter().any(|start| variable.as_bytes().starts_with(start)) {
                command.env_remove(variable);
            }
        }
        // The last keeps the indexes of an array from being cut short.
        command.envs([("LC_ALL", "C"), ("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")]);
        command.args(arguments);
        let doing = format!("{name} {}", arguments[0]);
        let ran = program::run(command, self.timeout, None, MAX_OUTPUT_BYTES)
            .map_err(|error| anyhow!("`{doing}`: {error:#}"))?;
        let output = String::from_utf8_lossy(&ran.output).into_owned();
        match ran.exit {
            Some(exit) if exit.success() => Ok(output),
            Some(exit) => {
                let said = ran.remark.or_else(|| output.lines().next_back().map(excerpt));
                bail!("`{doing}` failed: {}", said.unwrap_or_else(|| exit.to_string()))
            }
            None => bail!("`{doing}` printed more than {} MiB", MAX_OUTPUT_BYTES >> 20),
        }
    }

    pub fn cluster_name(&self) -> Result<String> {
        let config = self.run("scontrol", &["show", "config"])?;
        let mut settings = config.lines().filter_map(|line| line.split_once('='));
        let found = settings.find(|(key, _)| key.trim() == "ClusterName");
        Ok(found.context("Slurm gives no ClusterName; use --cluster")?.1.trim().into())
    }

    /// Gives what is in use of each.
    fn read_licences(&mut self) -> Result<BTreeMap<String, Amount>> {
        let show = |what| self.run("scontrol", &["show", what, "--oneliner"]);
        let (licences, reservations) =
            (listing::licences(&show("licenses")?)?, show("reservations")?);
        self.totals = licences.iter().map(|(name, total, _)| (name.clone(), *total)).collect();
        self.reservation = None;
        for line in reservations.lines() {
            if field(line, "ReservationName") == Some(RESERVATION) {
                let end = field(line, "EndTime").and_then(|it| it.parse::<i64>().ok());
                let soon = crate::sys::now().timestamp().as_second() + LEAST_LEFT_S;
                self.reservation = Some(Reservation {
                    blocked: listing::licence_list(field(line, "Licenses").unwrap_or_default())?,
                    is_active: field(line, "State") == Some("ACTIVE"),
                    is_ending: end.is_some_and(|end| end < soon),
                });
            }
        }
        Ok(licences.into_iter().map(|(name, _, used)| (name, used)).collect())
    }

    pub fn survey(&mut self) -> Result<Survey> {
        let used = self.read_licences()?;
        let mut survey = Survey::default();
        for (licence, resource) in &self.shared {
            let of =
                |counts: &BTreeMap<_, Amount>| counts.get(licence).copied().unwrap_or_default();
            let in_force = self.reservation.as_ref().filter(|it| it.is_active);
            let blocked = in_force.map_or(Amount::ZERO, |it| of(&it.blocked));
            survey.totals.insert(resource.clone(), of(&self.totals));
            survey.allowance.insert(resource.clone(), of(&self.totals) - blocked);
            survey.used.insert(resource.clone(), of(&used));
        }
        let flags = ["--all", "--local", "--noheader", "--sort=-p,i", "--format", JOB_FORMAT];
        survey.read_jobs(&self.run("squeue", &flags)?, &self.shared)?;
        Ok(survey)
    }

    /// What the reservation must hold, leaving out licences that Slurm has lost.
    fn to_block(&self, allowance: &Units) -> BTreeMap<String, Amount> {
        let blocked = self.shared.iter().filter_map(|(licence, resource)| {
            Some((licence.clone(), *self.totals.get(licence)? - units_of(allowance, resource)))
        });
        blocked.collect()
    }

    /// Whether the last look found nothing for [`Controller::allow`] to do.
    pub fn allows(&self, allowance: &Units) -> bool {
        let sound = self.reservation.as_ref().filter(|it| it.is_active && !it.is_ending);
        sound.is_some_and(|it| it.blocked == self.to_block(allowance))
    }

    /// After an error it may have been done or not.
    pub fn allow(&self, allowance: &Units) -> Result<()> {
        let blocked = self.to_block(allowance);
        let list = blocked.iter().map(|(name, count)| format!("{name}:{count}")).join(",");
        let (licences, users) = (format!("Licenses={list}"), format!("Users={}", host::user()));
        let scontrol = |arguments: &[&str]| self.run("scontrol", arguments).map(drop);
        let create = || {
            let terms = ["StartTime=now", "Duration=infinite", "Flags=LICENSE_ONLY"];
            scontrol(&[&["create", "reservation", NAMED, &licences, &users][..], &terms].concat())
        };
        let outcome = match &self.reservation {
            None => create(),
            Some(it) if !it.is_active => scontrol(&["delete", NAMED]).and_then(|()| create()),
            Some(it) if it.is_ending => {
                scontrol(&["update", NAMED, &licences, "EndTime=now+365days"])
            }
            Some(_) => scontrol(&["update", NAMED, &licences]),
        };
        outcome.map_err(|error| {
            let said = error.to_string();
            let advice = if said.contains("Invalid user id") || said.contains("ermission denied") {
                "; run gres slurm as root, as SlurmUser, or as a user whose AdminLevel is Operator"
            } else if said.contains("Invalid license") {
                "; no other reservation may hold these licences: see `scontrol show reservations`"
            } else {
                ""
            };
            anyhow!("cannot keep the reservation {RESERVATION} at {list}: {said}{advice}")
        })
    }
}

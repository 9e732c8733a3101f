//! Listing the runtime environments that a submission could have.

use anyhow::{Context, Result};

use super::Direct;
use crate::job::RteRequest;
use crate::rte::Catalogue;
use crate::site::{RteList, RteRow};

impl Direct {
    pub(in crate::site) fn rtes(&mut self, wanted: Option<String>) -> Result<RteList> {
        let settings = self.settings()?;
        let catalogue = Catalogue::open(&settings.config, self.control.root())?;
        // It may quote the file.
        let is_operator = self.rights()?.is_operator;
        let change = settings.warning.filter(|_| is_operator);
        let mut warnings = Vec::from_iter(change.into_iter().chain(catalogue.warnings()));
        let mut defaults = Vec::new();
        for default in &settings.config.default_rtes {
            match catalogue.choose(&default.parse()?, &[]) {
                Ok(name) => defaults.extend(name),
                Err(error) => warnings.push(format!("default_rtes: {error:#}")),
            }
        }
        let names = match wanted.clone().map(|name| RteRequest { name, arguments: Vec::new() }) {
            Some(request) => vec![catalogue.choose(&request, &[])?.context("!= chooses none")?],
            None => catalogue.names().collect(),
        };
        let row = |name: &str| {
            let row = RteRow {
                name: name.into(),
                default: defaults.contains(&name),
                path: catalogue.path(name).map(|path| path.to_owned().into()),
                ..RteRow::default()
            };
            match catalogue.read(name) {
                Ok(rte) => RteRow {
                    description: rte.header.description,
                    parameters: rte.header.parameters,
                    programs: rte.header.programs,
                    script: wanted.is_some().then_some(rte.text),
                    ..row
                },
                Err(error) => RteRow { error: Some(format!("{error:#}")), ..row },
            }
        };
        Ok(RteList { rows: names.into_iter().map(row).collect(), warnings })
    }
}

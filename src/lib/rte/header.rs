//! What a script says of itself in comments: its description, parameters and programs.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::sys::shell::is_variable_name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// `string`, `int`, or the allowed values with commas between them.
    #[serde(rename = "type")]
    pub kind: String,
    pub default: String,
    pub help: String,
    /// From the configuration.
    pub value: Option<String>,
}

#[derive(Debug, Default)]
pub struct Header {
    pub description: Option<String>,
    pub parameters: Vec<Parameter>,
    pub programs: Vec<String>,
}

impl Header {
    pub fn parse(text: &[u8]) -> Result<Header> {
        let mut header = Header::default();
        for (number, line) in (1..).zip(String::from_utf8_lossy(text).lines()) {
            let Some((key, rest)) = line.strip_prefix('#').and_then(|it| it.split_once(':')) else {
                continue;
            };
            match key.trim() {
                "description" => _ = header.description.get_or_insert(rest.trim().into()),
                "programs" => header.programs.extend(rest.split_whitespace().map(Into::into)),
                "param" => {
                    let parameter =
                        Parameter::parse(rest).with_context(|| format!("line {number}"));
                    header.parameters.push(parameter?);
                }
                _ => {}
            }
        }
        Ok(header)
    }
}

impl Parameter {
    fn parse(text: &str) -> Result<Parameter> {
        let mut fields = text.splitn(4, ':').map(|field| field.trim().to_owned());
        let [name, kind, default, help] = [(); 4].map(|()| fields.next().unwrap_or_default());
        ensure!(
            is_variable_name(name.as_ref()) && !kind.is_empty(),
            "write a parameter as # param:NAME:TYPE:DEFAULT:HELP"
        );
        Ok(Parameter { name, kind, default, help, value: None })
    }

    pub fn set(&mut self, value: &str) -> Result<()> {
        let name = &self.name;
        match self.kind.as_str() {
            "string" => {}
            "int" if value.parse::<i64>().is_ok() => {}
            "int" => bail!("{name} must be a whole number, not {value:.80?}"),
            choices => ensure!(
                choices.split(',').any(|choice| choice.trim() == value),
                "{name} must be one of {choices}, not {value:.80?}"
            ),
        }
        self.value = Some(value.into());
        Ok(())
    }

    /// A default that names a variable only describes what the script works out for itself.
    pub fn in_force(&self) -> &str {
        self.value.as_deref().unwrap_or(if self.default.contains('$') { "" } else { &self.default })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_have_types_and_defaults() {
        let text = "#description: X: fast\n# param:N:int:4:How many: or few\n\
                    # param:MODE:a,b:a:\n# param:AT:string:${HOME}/x:\n# programs: x /bin/y\n";
        let Header { description, mut parameters, programs } =
            Header::parse(text.as_bytes()).unwrap();
        assert_eq!(
            (description.unwrap(), programs.join(" ")),
            ("X: fast".into(), "x /bin/y".into())
        );
        assert_eq!(Vec::from_iter(parameters.iter().map(Parameter::in_force)), ["4", "a", ""]);
        assert_eq!(parameters[0].help, "How many: or few");
        assert!(parameters[0].set("many").is_err() && parameters[1].set("c").is_err());
        parameters[1].set("b").unwrap();
        assert_eq!(parameters[1].in_force(), "b");
    }

    #[test]
    fn a_parameter_must_be_a_variable() {
        let error = Header::parse(b"\n# param:a b;c:string::").unwrap_err();
        assert!(format!("{error:#}").starts_with("line 2: write a parameter as"));
    }
}

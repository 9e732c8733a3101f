//! Whether systemd-logind will kill this process, and what it starts, when its user logs out.

use std::path::Path;
use std::time::Duration;

use super::{cgroup, host, process};

const PATIENCE: Duration = Duration::from_secs(2);

/// Where a process stands with logind, by its cgroup.
#[derive(Debug, PartialEq)]
enum Standing {
    /// In a login session, which is killed if logind is set to.
    Session,
    /// Under the user's own systemd, as in a desktop terminal: stopped with the last session.
    UserManager,
    Independent,
}

fn standing(cgroup: &str) -> Standing {
    let has =
        |prefix, suffix| cgroup.split('/').any(|u| u.starts_with(prefix) && u.ends_with(suffix));
    if has("session-", ".scope") {
        Standing::Session
    } else if has("user@", ".service") {
        Standing::UserManager
    } else {
        Standing::Independent
    }
}

pub fn lingers() -> bool {
    Path::new("/var/lib/systemd/linger").join(host::user()).exists()
}

/// Asks logind, since the default is chosen when it is built and need not be in any file.
fn sessions_are_killed() -> bool {
    let manager =
        ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
    let properties = ["KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers"];
    let arguments = [&["get-property"][..], &manager, &properties].concat();
    process::ask("busctl", &arguments, PATIENCE).is_some_and(|answer| kills(&answer, host::user()))
}

/// Applies logind's rule to `busctl`'s three lines, such as `b true` and `as 1 "name"`.
fn kills(answer: &str, user: &str) -> bool {
    let [enabled, only, excluded] = answer.lines().collect::<Vec<_>>()[..] else { return false };
    let lists = |line: &str| line.contains(&format!("\"{user}\""));
    let spared = lists(excluded) || (excluded == "as 0" && user == "root");
    !spared && if only == "as 0" { enabled == "b true" } else { lists(only) }
}

pub fn logout_warning() -> Option<String> {
    let doomed = cgroup::memberships()
        .into_iter()
        .find(|(controllers, _)| controllers.is_empty() || controllers == "name=systemd")
        .is_some_and(|(_, path)| match standing(&path) {
            Standing::Session => sessions_are_killed(),
            Standing::UserManager => !lingers(),
            Standing::Independent => false,
        });
    doomed.then(|| {
        "this host will kill the queue and its jobs when you log out; \
         `gridmill start --at-boot` prevents that"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cgroup_tells_a_login_from_a_desktop_and_a_service() {
        let slice = "/user.slice/user-1000.slice";
        assert_eq!(standing(&format!("{slice}/session-4.scope")), Standing::Session);
        assert_eq!(standing(&format!("{slice}/user@1000.service/a.scope")), Standing::UserManager);
        assert_eq!(standing("/system.slice/cron.service"), Standing::Independent);
    }

    #[test]
    fn the_lists_of_users_override_the_switch() {
        assert!(kills("b true\nas 0\nas 0\n", "me"));
        assert!(!kills("b true\nas 0\nas 0\n", "root"));
        assert!(!kills("b false\nas 0\nas 0\n", "me"));
        assert!(!kills("b true\nas 0\nas 1 \"me\"\n", "me"));
        assert!(kills("b false\nas 1 \"me\"\nas 0\n", "me"));
        assert!(!kills("b true\nas 1 \"other\"\nas 0\n", "me"));
    }
}

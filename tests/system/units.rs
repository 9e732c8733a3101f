//! The shipped units, judged by the real systemd.

use crate::CHECKOUT;
use crate::support::Site;

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_units() {
    let units = format!("'{CHECKOUT}'/share/systemd/*.service");
    // A setting that it ignores is only a warning.
    let said = Site::unconfigured().ok(&format!("systemd-analyze --man=no verify {units} 2>&1"));
    assert!(!said.contains("gres-") && !said.contains("gridmill.service"), "{said}");
}

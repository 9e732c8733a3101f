//! The unit for `gres serve`, judged by the real systemd.

use crate::CHECKOUT;
use crate::support::Site;

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit_for_gres_serve() {
    let unit = format!("{CHECKOUT}/share/systemd/gres-serve.service");
    // A setting that it ignores is only a warning.
    let said = Site::unconfigured().ok(&format!("systemd-analyze --man=no verify '{unit}' 2>&1"));
    assert!(!said.contains("gres-serve"), "{said}");
}

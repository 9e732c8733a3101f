//! What becomes of each block and option of `arc.conf`. To carry one over, give it a rule here.
//!
//! Blocks and options are applied in the order of this table, whatever their order in the file, so
//! a rule may build on those above it: the queues exist before `[lrms]` adds to them.

use super::Rule::{Each, Last, Leave, Text};
use super::{
    Carry, Header, Kind, access, accounting, callout, gateway, mapping, queues, rtes, services,
};

const PUBLIC: &str = "private_data says what is kept from strangers";
const CACHE: &str = "the cache is not served to others";
const TLS: &str = "the gateway offers TLS 1.2 and 1.3, with ciphers of its own choice";
const LOG: &str = "there is one log, at log_level; `gridmill status` prints its place";
const PID: &str = "`gridmill status --json` gives the manager's pid";
const GRIDFTP: &str = "gridmill has no GridFTP server; [staging.scheme.gsiftp] can name a client";
const LDAP: &str = "gridmill runs no LDAP server; serve what infoprovider writes with your own";
const GLUE1: &str = "GLUE 1 is not published";
const ACIX: &str = "gridmill neither publishes nor consults an index of caches";
const DELIVERY: &str = "transfers run on the manager's host";
const USER_LISTS: &str = "lists are made by `gm-gateway mapfile`, which takes flags";
const UNPUBLISHED: &str = "[info] has no key for it; its description takes any text";
const OF_CLUSTER: &str = "it is published for the whole site, from architecture and os in [info]";
const LIMIT: &str =
    "a queue limits only the longest wall time, with max_time; the batch system can limit the rest";
const SCHEDULE: &str = "a target has no schedule of its own; run the export from cron";
const ARGUS: &str = "gridmill does not consult Argus";
const SSH: &str = "set ssh, ssh_options and directory in each queue, or run `gridmill init --ssh`";
const GANGLIA: &str = "gridmill does not feed Ganglia; `gridmill status --json` has the figures";

const CONDOR_REQUIREMENTS: Carry = |step, it| queues::option(step, &format!("requirements = {it}"));

pub const BLOCKS: &[Kind] = &[
    Kind {
        name: "authgroup",
        header: Header::Opens(access::open_group),
        options: &[(
            "subject file voms authgroup userlist plugin authtokens authtokensgen all",
            Each(access::rule),
        )],
    },
    Kind {
        name: "queue",
        header: Header::Opens(queues::open),
        options: &[
            ("comment", Last(queues::description)),
            ("advertisedvo", Each(queues::group)),
            ("benchmark", Each(queues::benchmark)),
            ("defaultmemory", Last(queues::default_memory)),
            ("maxwalltime", Last(queues::max_time)),
            ("maxslotsperjob", Last(queues::max_cores)),
            ("totalcpus nodememory", Last(queues::node_size)),
            ("slurm_requirements", Each(queues::slurm_requirements)),
            ("sge_jobopts", Each(queues::option)),
            ("sge_pe", Last(|step, it| queues::set(step, "parallel_environment", it))),
            ("sge_memory_resource", Last(|step, it| queues::set(step, "memory_resource", it))),
            ("sge_exclusive_resource", Last(queues::exclusive_resource)),
            ("condor_requirements", Last(CONDOR_REQUIREMENTS)),
            ("sge_queues", Last(queues::native_queues)),
            ("pbs_queue_node", Last(|step, it| queues::option(step, &format!(":{it}")))),
            ("maxcputime mincputime minwalltime", Leave(LIMIT)),
            ("architecture opsys osname osversion osfamily", Leave(OF_CLUSTER)),
            ("homogeneity nodecpu", Leave(UNPUBLISHED)),
            ("allowaccess denyaccess", Each(access::list)),
            ("forcedefaultvoms", Leave("vo in [export.NAME] is the VO of jobs that have none")),
        ],
    },
    Kind {
        name: "lrms",
        header: Header::Plain,
        options: &[
            ("lrms", Last(queues::lrms)),
            ("defaultmemory", Last(queues::default_memory)),
            ("benchmark", Last(queues::benchmark)),
            ("lsf_profile_path", Last(queues::profile)),
            (
                "slurm_bin_path sge_bin_path pbs_bin_path lsf_bin_path ll_bin_path \
                 condor_bin_path",
                Last(queues::bin_path),
            ),
            (
                "sge_root sge_cell sge_qmaster_port sge_execd_port condor_config",
                Last(queues::variable),
            ),
            ("slurm_requirements", Each(queues::slurm_requirements)),
            ("slurm_wakeupperiod sge_wakeupperiod", Last(queues::scan_interval)),
            ("sge_jobopts", Each(queues::option)),
            ("sge_pe", Last(|step, it| queues::set(step, "parallel_environment", it))),
            ("sge_memory_resource", Last(|step, it| queues::set(step, "memory_resource", it))),
            ("sge_exclusive_resource", Last(queues::exclusive_resource)),
            ("condor_requirements", Last(CONDOR_REQUIREMENTS)),
            ("condor_rank", Last(|step, it| queues::option(step, &format!("rank = {it}")))),
            ("lsf_architecture", Last(|step, it| queues::option(step, &format!("-R type=={it}")))),
            ("lrmsconfig", Leave(UNPUBLISHED)),
            ("nodename gnu_time movetool", Leave("gridmill's job script chooses its own tools")),
            (
                "slurm_use_sacct pbs_log_path",
                Leave("a job's end is learnt from its own record and the batch system's commands"),
            ),
            ("sge_accounting_retries", Leave("file_delay is how long a job's end is waited for")),
            (
                "sge_config_cache_ttl",
                Leave("submitting does not query Grid Engine's configuration"),
            ),
            ("sge_debug", Leave(LOG)),
            (
                "slurm_query_retries sge_query_retries",
                Leave("a listing that fails is always tried again"),
            ),
            (
                "pbs_dedicated_node_string",
                Leave("options = [\":PROPERTY\"] keeps a queue's jobs to such nodes"),
            ),
            ("ll_consumable_resources", Leave("memory is always asked for as ConsumableMemory")),
            (
                "boinc_db_host boinc_db_port boinc_db_name boinc_db_user boinc_db_pass \
                 boinc_app_id boinc_project_dir",
                Leave("gridmill has no BOINC back-end; backend = \"script\" can drive one"),
            ),
        ],
    },
    Kind {
        name: "arex",
        header: Header::Opens(rtes::open),
        options: &[
            ("loglevel", Last(services::log_level)),
            ("defaultttl", Last(services::lifetime)),
            ("runtimedir", Each(services::runtime_directory)),
            ("mail", Last(services::mail)),
            ("statecallout", Each(callout::hook)),
            ("maxjobs", Last(queues::max_jobs)),
            ("scratchdir", Last(queues::scratch)),
            ("sessiondir", Each(queues::session_directory)),
            ("shared_filesystem", Last(queues::shared_file_system)),
            (
                "controldir",
                Leave(
                    "choose a new directory with --dir or GRIDMILL_DIR; ARC's jobs are \
                         not taken over",
                ),
            ),
            ("user norootpower", Leave("the manager runs as whoever starts it")),
            ("logfile helperlog", Leave(LOG)),
            ("pidfile", Leave(PID)),
            ("joblog", Leave("`queue --all --json` lists the jobs, and a [hook] can log each")),
            ("watchdog", Leave("`gridmill start --at-boot` keeps the manager running")),
            ("delegationdb", Leave("delegated credentials are files in the control directory")),
            ("tokenscopes", Leave("WLCG's compute scopes always count")),
            (
                "usetokenforvoms authtokenmap",
                Leave("vo in [gateway.issuer.NAME] gives its tokens a VO"),
            ),
            ("fixdirectories", Leave("gridmill makes the directories that it needs")),
            ("shared_scratch", Leave("the front end never reads a node's scratch directory")),
            ("tmpdir", Leave("set TMPDIR for the manager")),
            ("maxrerun", Leave("`gm-ctl rerun` has no limit")),
            (
                "wakeupperiod",
                Leave(
                    "the manager wakes when something happens; scan_interval paces a batch system",
                ),
            ),
            (
                "infoproviders_timelimit",
                Leave("timeout in [info] limits the wait for a batch system"),
            ),
            ("helper", Leave("run the program from systemd or cron")),
            ("forcedefaultvoms", Leave("vo in [export.NAME] is the VO of jobs that have none")),
        ],
    },
    Kind {
        name: "arex/cache",
        header: Header::Plain,
        options: &[("cachedir", Each(services::cache_directory))],
    },
    Kind {
        name: "arex/cache/cleaner",
        header: Header::Plain,
        options: &[
            ("cachelifetime", Last(services::cache_lifetime)),
            (
                "cachesize",
                Leave(
                    "it is in percent; give high_watermark and low_watermark in [cache] as sizes",
                ),
            ),
            (
                "calculatesize cachespacetool",
                Leave("the cache counts its own files, and leaves keep_free on its file system"),
            ),
            ("cachecleantimeout", Leave("the cache is cleaned as files are added")),
            ("logfile loglevel", Leave(LOG)),
        ],
    },
    Kind {
        name: "arex/data-staging",
        header: Header::Plain,
        options: &[
            ("maxdelivery", Last(services::transfers)),
            ("maxtransfertries", Last(services::retries)),
            ("speedcontrol", Last(services::speed_control)),
            (
                "maxprocessor maxprepared maxcachedconnections",
                Leave("transfers in [staging] is the one limit"),
            ),
            (
                "maxemergency sharepolicy sharepriority",
                Leave(
                    "transfers are shared equally among owners, and one who has none may \
                         start one more",
                ),
            ),
            ("passivetransfer globus_tcp_port_range globus_udp_port_range", Leave(GRIDFTP)),
            (
                "usehostcert",
                Leave("transfers use the job's credentials, or token_files in [staging]"),
            ),
            ("httpgetpartial", Leave("a file is fetched whole, and resumed if it is cut off")),
            (
                "copyurl linkurl",
                Leave(
                    "URLs are not mapped to paths; a get command in [staging.scheme.NAME] \
                         can do so",
                ),
            ),
            ("preferredpattern", Leave("gridmill does not rank replicas")),
            ("use_remote_acix", Leave(ACIX)),
            ("deliveryservice localdelivery remotesizelimit", Leave(DELIVERY)),
            ("statefile", Leave("`show` tells how far a job's transfers have come")),
            ("logfile loglevel", Leave(LOG)),
        ],
    },
    Kind {
        name: "arex/jura/apel",
        header: Header::Opens(accounting::open_apel),
        options: &[
            ("targeturl", Last(accounting::apel_target)),
            ("gocdb_name", Last(accounting::site)),
            ("apel_messages", Last(accounting::apel_messages)),
            ("vofilter", Each(accounting::vo_filter)),
            ("urbatchsize", Last(accounting::batch_size)),
            ("topic project", Leave("it belongs in ssmsend's own configuration")),
            ("urdelivery_frequency", Leave(SCHEDULE)),
        ],
    },
    Kind {
        name: "arex/jura/sgas",
        header: Header::Opens(accounting::open_sgas),
        options: &[
            ("targeturl", Last(accounting::sgas_target)),
            ("vofilter", Each(accounting::vo_filter)),
            ("urbatchsize", Last(accounting::batch_size)),
            ("localid_prefix", Leave("records carry a job's id as it is")),
            ("urdelivery_frequency", Leave(SCHEDULE)),
        ],
    },
    Kind {
        name: "arex/jura",
        header: Header::Plain,
        options: &[
            ("vomsless_vo", Last(accounting::default_vo)),
            ("vo_group", Leave("[export.NAME] sets a VO, but no group within it")),
            ("urdelivery_frequency", Leave(SCHEDULE)),
            ("logfile loglevel", Leave(LOG)),
            (
                "x509_host_key x509_host_cert x509_cert_dir",
                Leave("[export.NAME] takes no credentials; for APEL, give them to ssmsend"),
            ),
        ],
    },
    Kind {
        name: "infosys",
        header: Header::Plain,
        options: &[
            ("validity_ttl", Last(services::validity)),
            ("logfile loglevel", Leave("infoprovider reports on standard error")),
        ],
    },
    Kind {
        name: "infosys/glue2",
        header: Header::Plain,
        options: &[
            ("admindomain_name", Text(&["info", "admin_domain"])),
            (
                "admindomain_description admindomain_www admindomain_distributed \
                 admindomain_owner admindomain_otherinfo computingservice_qualitylevel",
                Leave(UNPUBLISHED),
            ),
        ],
    },
    Kind {
        name: "infosys/cluster",
        header: Header::Plain,
        options: &[
            ("hostname", Text(&["info", "host"])),
            ("comment", Text(&["info", "description"])),
            ("alias", Last(services::alias)),
            ("cluster_location", Text(&["info", "location"])),
            ("cluster_owner", Each(|step, it| step.append(&["info", "owner"], ", ", it))),
            ("clustersupport", Each(services::contact)),
            ("advertisedvo", Each(|step, it| step.push(&["info", "groups"], it))),
            ("architecture", Last(services::platform)),
            ("opsys", Each(services::platform)),
            ("maxwalltime", Last(queues::max_time)),
            ("nodememory", Last(queues::node_size)),
            ("maxcputime mincputime minwalltime", Leave(LIMIT)),
            (
                "interactive_contactstring homogeneity nodecpu middleware nodeaccess \
                 localse cpudistribution",
                Leave(UNPUBLISHED),
            ),
        ],
    },
    Kind {
        name: "common",
        header: Header::Plain,
        options: &[
            ("hostname", Last(services::host)),
            (
                "http_proxy",
                Leave(
                    "gridmill's client uses no proxy; give [staging.scheme.http] a \
                         command that does",
                ),
            ),
            ("x509_host_key x509_host_cert x509_cert_dir x509_voms_dir", Last(gateway::credential)),
            ("x509_cert_policy", Leave("the gateway has no setting for it")),
            ("voms_processing", Leave("attributes that cannot be verified are ignored and logged")),
        ],
    },
    Kind { name: "authtokens", header: Header::Plain, options: &[] },
    Kind {
        name: "mapping",
        header: Header::Opens(mapping::open),
        options: &[(
            "map_to_user map_to_pool map_with_file map_with_plugin policy_on_nomap \
                 policy_on_map policy_on_nogroup",
            Each(mapping::rule),
        )],
    },
    Kind {
        name: "arex/ws",
        header: Header::Opens(gateway::open),
        options: &[
            ("wsurl", Last(gateway::url)),
            ("logfile", Leave(LOG)),
            ("pidfile", Leave(PID)),
            (
                "max_job_control_requests max_infosys_requests max_data_transfer_requests",
                Leave("max_connections in [gateway] is the one limit"),
            ),
            ("tlsciphers tlsserverorder tlsprotocols tlscurve", Leave(TLS)),
        ],
    },
    Kind {
        name: "arex/ws/jobs",
        header: Header::Plain,
        options: &[
            ("allowaccess denyaccess", Each(access::list)),
            ("allownew allownew_override", Leave("`gridmill close` refuses new jobs")),
            ("maxjobdesc", Leave("the limit is always 16 MiB")),
        ],
    },
    Kind {
        name: "arex/ws/publicinfo",
        header: Header::Plain,
        options: &[("allowaccess denyaccess", Leave(PUBLIC))],
    },
    Kind {
        name: "arex/ws/cache",
        header: Header::Leave(CACHE),
        options: &[("cacheaccess", Leave(CACHE))],
    },
    Kind {
        name: "arex/ws/candypond",
        header: Header::Leave("a running job cannot ask for files; declare them as its inputs"),
        options: &[],
    },
    Kind {
        name: "arex/ws/argus",
        header: Header::Leave(ARGUS),
        options: &[(
            "arguspep_endpoint arguspep_profile arguspep_usermap arguspdp_endpoint \
                 arguspdp_profile arguspdp_acceptnotapplicable",
            Leave(ARGUS),
        )],
    },
    Kind {
        name: "arex/ganglia",
        header: Header::Leave(GANGLIA),
        options: &[("gmetric_bin_path metrics frequency", Leave(GANGLIA))],
    },
    Kind {
        name: "lrms/ssh",
        header: Header::Leave(SSH),
        options: &[(
            "remote_host private_key remote_user remote_sessiondir remote_cachedir \
                 ssh_timeout",
            Leave(SSH),
        )],
    },
    Kind {
        name: "gridftpd",
        header: Header::Leave(GRIDFTP),
        options: &[(
            "user loglevel logfile pidfile port allowencryption allowactivedata \
                 maxconnections defaultbuffer maxbuffer globus_tcp_port_range \
                 globus_udp_port_range firewall x509_host_key x509_host_cert x509_cert_dir",
            Leave(GRIDFTP),
        )],
    },
    Kind {
        name: "gridftpd/jobs",
        header: Header::Leave(GRIDFTP),
        options: &[(
            "allownew allownew_override allowaccess denyaccess maxjobdesc",
            Leave(GRIDFTP),
        )],
    },
    Kind {
        name: "gridftpd/filedir",
        header: Header::Leave(GRIDFTP),
        options: &[("path mount allowaccess denyaccess dir", Leave(GRIDFTP))],
    },
    Kind {
        name: "infosys/ldap",
        header: Header::Leave(LDAP),
        options: &[(
            "hostname slapd_hostnamebind port user slapd slapd_loglevel threads \
                 timelimit idletimeout infosys_ldap_run_dir ldap_schema_dir \
                 bdii_debug_level bdii_provider_timeout bdii_location bdii_run_dir \
                 bdii_log_dir bdii_tmp_dir bdii_var_dir bdii_update_pid_file bdii_database \
                 bdii_conf bdii_update_cmd bdii_db_config bdii_archive_size \
                 bdii_breathe_time bdii_delete_delay bdii_read_timeout",
            Leave(LDAP),
        )],
    },
    Kind {
        name: "infosys/accesscontrol",
        header: Header::Plain,
        options: &[("allowaccess denyaccess", Leave(PUBLIC))],
    },
    Kind { name: "infosys/nordugrid", header: Header::Leave(LDAP), options: &[] },
    Kind {
        name: "infosys/glue2/ldap",
        header: Header::Leave(LDAP),
        options: &[("showactivities", Leave("jobs in [info] says how many jobs are published"))],
    },
    Kind {
        name: "infosys/glue1",
        header: Header::Leave(GLUE1),
        options: &[(
            "resource_location resource_latitude resource_longitude \
                 cpu_scaling_reference_si00 processor_other_description glue_site_web \
                 glue_site_unique_id",
            Leave(GLUE1),
        )],
    },
    Kind {
        name: "infosys/glue1/site-bdii",
        header: Header::Leave(GLUE1),
        options: &[("unique_id url", Leave(GLUE1))],
    },
    Kind {
        name: "datadelivery-service",
        header: Header::Leave(DELIVERY),
        options: &[(
            "transfer_dir hostname port pidfile logfile loglevel user secure allowed_ip \
                 allowed_dn x509_host_key x509_host_cert x509_cert_dir",
            Leave(DELIVERY),
        )],
    },
    Kind {
        name: "acix-scanner",
        header: Header::Leave(ACIX),
        options: &[(
            "cachedir logfile hostname port cachedump x509_host_key x509_host_cert \
                 x509_cert_dir",
            Leave(ACIX),
        )],
    },
    Kind {
        name: "acix-index",
        header: Header::Leave(ACIX),
        options: &[("cachescanner x509_host_key x509_host_cert x509_cert_dir", Leave(ACIX))],
    },
    Kind {
        name: "userlist",
        header: Header::Opens(gateway::open_list),
        options: &[("outfile source mapped_unixid voms_fqan_map filter", Leave(USER_LISTS))],
    },
    Kind {
        name: "nordugridmap",
        header: Header::Leave(USER_LISTS),
        options: &[(
            "x509_host_key x509_host_cert x509_cert_dir gridmap_owner gridmap_group \
                 gridmap_permissions log_to_file logfile cache_enable cachedir cachetime \
                 mapuser_processing allow_empty_unixid voms_method loglevel fetch_timeout",
            Leave(USER_LISTS),
        )],
    },
];

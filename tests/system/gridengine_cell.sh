#!/bin/sh
# gridengine_cell.sh ROOT NAMESPACE: makes and starts a cell from Debian's packages.
# gridengine_cell.rs runs it, inside that network namespace.
set -eu
root=$1 namespace=$2 host=$(hostname)
programs=/usr/lib/gridengine defaults=/usr/share/gridengine
cd "$root"

# With no address but 127.0.0.1, the resolver takes IPv4 to be absent.
ip link set lo up
ip address add 127.0.0.2/8 dev lo

mkdir -p default/common clients qmaster execd spooldb
ln -s /var/lib/gridengine/bin /var/lib/gridengine/lib /var/lib/gridengine/util /var/lib/gridengine/utilbin .
cell="SGE_ROOT=$root SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445"
for program in qsub qstat qdel qacct qhost qhold qrls qmod qconf sge_qmaster sge_execd; do
    cat >"clients/$program" <<END
#!/bin/sh
PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec nsenter --net=$namespace env $cell $program "\$@"
END
    chmod +x "clients/$program"
done
PATH=$root/clients:$PATH

# amend KEY=VALUE...: copies one of Grid Engine's tables, with those values changed.
amend() {
    edits=
    for change; do edits="$edits;s|^${change%%=*}[[:space:]].*|${change%%=*} ${change#*=}|"; done
    sed "${edits#;}"
}

amend admin_user=none spooling_params="$root/spooldb" qmaster_spool_dir="$root/qmaster" \
    <"$defaults/default-bootstrap" >default/common/bootstrap
echo "$host" >default/common/act_qmaster
# Otherwise a client whose address resolves to localhost is turned away.
echo "$host localhost" >default/common/host_aliases
# Root may run jobs, no mail is sent, and accounting is written at once.
amend execd_spool_dir="$root/execd" min_uid=0 min_gid=0 mailer=/bin/true administrator_mail=none \
    reporting_params="accounting=true reporting=false accounting_flush_time=00:00:00" \
    load_report_time=00:00:05 <"$defaults/default-configuration" >global

spool() {
    # shellcheck disable=SC2086 # It is a list of variables.
    env $cell "$programs/$1" "$2" "$3" ${4:+"$4" "$5"}
}
spool spoolinit berkeleydb libspoolb "$root/spooldb" init
spool spooldefaults configuration global
spool spooldefaults complexes "$defaults/util/resources/centry"
spool spooldefaults usersets "$defaults/util/resources/usersets"
spool spooldefaults managers root

sge_qmaster
# On a busy host it returns before it listens.
tries=300
until qconf -as "$host"; do
    [ $((tries -= 1)) -gt 0 ] || exit 1
    sleep 0.1
done
qconf -ssconf | amend schedule_interval=0:0:1 flush_submit_sec=1 flush_finish_sec=1 >scheduler
qconf -Msconf scheduler
cat >environment <<'END'
pe_name smp
slots 999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $pe_slots
control_slaves FALSE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
END
qconf -Ap environment
# The threshold on load would close the queue on a busy host.
qconf -sq | amend qname=all.q hostlist="$host" slots=2 pe_list=smp load_thresholds=NONE >queue
qconf -Aq queue
sge_execd

# shellcheck shell=sh disable=SC2154,SC2329,SC2317,SC2034
# Runs a job's command between stages 1 and 2. The lines before these define gm_count functions
# gm_rte_N with their gm_name_N, and gm_line, which if it is not empty replaces the command.

gm_report=$1 gm_forwarded=$2
shift 2
gm_said=$gm_report.said
gm_ready=0 gm_undone=0 gm_stage='' gm_failure='' gm_pid='' gm_stopped='' gm_woken=''
exec 5<&0 6>&1 7>&2
RESULT=1
RUNTIME_JOB_DIR=$PWD RUNTIME_JOB_SCRIPTS=${0%/*} RUNTIME_JOB_DIAG=/dev/null
RUNTIME_JOB_STDIN=/dev/fd/5 RUNTIME_JOB_STDOUT=/dev/fd/6 RUNTIME_JOB_STDERR=/dev/fd/7
RUNTIME_LOCAL_SCRATCH_DIR=''

gm_hear() {
    gm_woken=1
    [ "$1" = USR1 ] || gm_stopped=$2
    case " $gm_forwarded " in *" $1 "*) [ -z "$gm_pid" ] || kill -s "$1" "$gm_pid" ;; esac
} 2>/dev/null

# Takes a script's number and a stage.
gm_run() {
    eval "gm_name=\$gm_name_$1"
    gm_stage=$2
    "gm_rte_$1" "$2" </dev/null >|"$gm_said" 2>&1
    gm_settle $?
}

# Takes the status of a stage. What it printed goes to the job's standard error.
gm_settle() {
    set +eux
    gm_words=''
    if [ -s "$gm_said" ]; then
        command -p cat "$gm_said" >&7
        [ "$1" = 0 ] ||
            gm_words=$(command -p tail -n 4 "$gm_said" | command -p tail -c 400 | command -p tr -s '\n\r' '  ')
    fi
    if [ "$1" != 0 ]; then
        gm_words="runtime environment $gm_name: stage $gm_stage failed: ${gm_words:-it ended with code $1 in silence}"
        printf 'gridmill: runtime environment %s: stage %s failed\n' "$gm_name" "$gm_stage" >&7
        # The program's own failure says more than one in tidying up after it.
        [ "$gm_stage" = 2 ] && [ "$RESULT" != 0 ] || gm_failure=${gm_failure:-rte $gm_words}
    fi
    gm_stage=''
}

# Runs stage 2 of those whose stage 1 succeeded, and ends as the program did.
gm_conclude() {
    while [ "$gm_undone" -lt "$gm_ready" ]; do
        gm_undone=$((gm_undone + 1))
        gm_run $((gm_undone - 1)) 2
    done
    command -p rm -f "$gm_said"
    if [ -n "$gm_failure" ]; then
        printf '\ngridmill failed %s\n' "$gm_failure" >>"$gm_report"
        exit 1
    fi
    case $RESULT in
    # These would stop this shell, and have ended no program.
    147 | 148 | 149 | 150) ;;
    129 | 1[3-5][0-9])
        # shellcheck disable=SC3045 # Every shell in use has -c.
        ulimit -c 0
        trap - HUP INT TERM XCPU USR1 USR2
        kill -s "$(kill -l "$RESULT")" $$
        ;;
    esac 2>/dev/null
    exit "$RESULT"
}

# A script that calls exit ends the job.
gm_left() {
    case $gm_stage in
    '') return ;;
    1) [ "$1" != 0 ] || { echo "it called exit" >>"$gm_said"; set -- 1; } ;;
    2) [ "$1" != "$RESULT" ] || set -- 0 ;;
    esac
    gm_settle "$1"
    gm_conclude
}

trap 'gm_left $?' EXIT
for gm_signal in 'HUP 129' 'INT 130' 'TERM 143' 'XCPU 152' 'USR1 138' 'USR2 140'; do
    # shellcheck disable=SC2064
    trap "gm_hear $gm_signal" "${gm_signal% *}"
done

while [ "$gm_ready" -lt "$gm_count" ] && [ -z "$gm_failure$gm_stopped" ]; do
    gm_run "$gm_ready" 1
    [ -n "$gm_failure" ] || gm_ready=$((gm_ready + 1))
done

if [ -n "$gm_stopped" ]; then
    RESULT=$gm_stopped gm_failure=''
elif [ -n "$gm_failure" ]; then
    :
elif ! cd "$RUNTIME_JOB_DIR"; then
    gm_failure="rte cannot enter RUNTIME_JOB_DIR, $RUNTIME_JOB_DIR"
elif [ -z "$gm_line" ] && ! command -v -- "$1" >/dev/null; then
    gm_failure="start program not found: $1"
else
    (
        # With no job control, a shell has what it starts in the background ignore these.
        trap - INT QUIT
        [ -n "$gm_line" ] || exec "$@"
        eval "$gm_line"
    ) <&5 5<&- 6>&- 7>&- &
    gm_pid=$!
    # A signal ends a wait early. One wait too many gives 127.
    gm_status=''
    while gm_woken=''; wait "$gm_pid"; RESULT=$?; [ -n "$gm_woken" ]; do
        gm_status=$RESULT
        ! kill -0 "$gm_pid" || gm_status=''
    done 2>/dev/null
    case $RESULT in
    127) RESULT=${gm_status:-127} ;;
    # Bash loses the status of a child that dies just as a trapped signal arrives.
    -1) RESULT=${gm_stopped:-138} ;;
    esac
    gm_pid=''
fi
gm_conclude

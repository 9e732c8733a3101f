# shellcheck shell=sh
# What HTCondor does around a job on its node: the sandbox, the transfers and the signals.
: "${job:?}" "${origin:?}" "${log:?}"

# transfer LIST FROM TO CODE: a missing file holds the job, with that code.
transfer() {
    while IFS= read -r entry; do
        cp -RpL "$2/$entry" "$3/" && continue
        echo "\"HoldReason\": \"Transfer of $1 failed: $entry: No such file\", \"HoldReasonCode\": $4," >"$job/hold"
        exit 1
    done <"$job/$1"
}

start() {
    sandbox=$job/sandbox
    mkdir "$sandbox"
    export _CONDOR_SCRATCH_DIR="$sandbox" _CONDOR_SLOT=slot1_1 BATCH_SYSTEM=HTCondor TMPDIR="$sandbox"
    unset HOME
    cd "$origin" || exit
    if [ -e "$job/inputs" ]; then
        transfer inputs "$origin" "$sandbox" 13
        cd "$sandbox" || exit
    fi
    # TERM reaches the script alone. Whatever is left when that has ended is killed.
    trap 'was_removed=yes; kill "$!"' TERM
    setsid timeout --foreground -k 3 0 "$@" >>"$log" 2>&1 &
    wait $!
    status=$?
    while kill -0 $!; do wait $!; done
    kill -s KILL -- "-$!"
    # A job that is removed sends nothing back.
    if [ -e "$job/outputs" ] && [ -z "${was_removed-}" ]; then
        cp "$log" "$origin/"
        transfer outputs "$sandbox" "$origin" 12
    fi
    cd / && rm -rf "$sandbox"
    exit "$status"
}

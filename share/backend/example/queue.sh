# shellcheck shell=sh
# A tiny batch system, which the example's executables drive as yours would drive a real one.
# It runs jobs on this host, in order, TINY_QUEUE_SLOTS (2) at a time. Each job is a directory in
# $TINY_QUEUE/jobs. It needs flock and setsid from util-linux, and timeout from coreutils.
# Whoever reads this file sets `library` to its absolute path first.
set -eu
: "${library:?}" "${TINY_QUEUE:=$HOME/.tiny-queue}" "${TINY_QUEUE_SLOTS:=2}"

# Every change and every listing is made under this lock.
lock() {
    mkdir -p "$TINY_QUEUE/jobs"
    exec 9>>"$TINY_QUEUE/lock"
    flock 9
}

quoted() {
    printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"
}

all_ids() {
    for job in "$TINY_QUEUE"/jobs/*; do
        [ ! -d "$job" ] || echo "${job##*/}"
    done | sort -n
}

# load ID: sets id, job, name, limit, state and status. Fails if there is no such job.
# shellcheck disable=SC2034 # The name is for the callers.
load() {
    id=$1 job=$TINY_QUEUE/jobs/$1
    [ -s "$job/state" ] && read -r limit name <"$job/request" && read -r state status <"$job/state"
}

# create NAME SECONDS: sets id and job. The caller writes $job/command, and then calls enqueue.
create() {
    id=0
    [ ! -s "$TINY_QUEUE/last" ] || read -r id <"$TINY_QUEUE/last"
    id=$((id + 1))
    echo "$id" >"$TINY_QUEUE/last"
    job=$TINY_QUEUE/jobs/$id
    mkdir "$job"
    echo "$2 $1" >"$job/request"
}

enqueue() {
    # The worker waits for the lock. It keeps nothing of the submitter's, who would otherwise wait
    # for its output to end.
    # shellcheck disable=SC2016
    env -i PATH="$PATH" HOME="${HOME-/}" TINY_QUEUE="$TINY_QUEUE" TINY_QUEUE_SLOTS="$TINY_QUEUE_SLOTS" \
        setsid -f /bin/sh -c 'library=$0; . "$library"; work' "$library" </dev/null >/dev/null 2>&1 9>&-
    echo waiting >"$job/state"
}

count_running() {
    running=0
    for slot in "$TINY_QUEUE"/jobs/*/slot; do
        [ ! -e "$slot" ] || running=$((running + 1))
    done
}

load_next() {
    count_running
    [ "$running" -lt "$TINY_QUEUE_SLOTS" ] || return 1
    for id in $(all_ids); do
        if load "$id" && [ "$state" = waiting ]; then return 0; fi
    done
    return 1
}

work() {
    cd /
    lock
    while load_next; do run; done
}

run() {
    echo running >"$job/state"
    began=$(date +%s) status=0
    # timeout passes TERM on to the whole job, and follows it with KILL.
    setsid timeout -k 5 "$limit" /bin/sh "$job/command" 9>&- &
    echo $! >"$job/slot"
    flock -u 9
    wait $! || status=$?
    kill -s KILL -- "-$!" || true
    flock 9
    if [ -e "$job/cancelled" ]; then
        echo cancelled
    elif [ "$status" -ge 124 ] && [ "$limit" -gt 0 ] && [ $(($(date +%s) - began)) -ge "$limit" ]; then
        echo timeout
    else
        echo "exited $status"
    fi >"$job/state"
    rm "$job/slot"
}

# remove ID: fails if the job is unknown or has ended.
remove() {
    load "$1" || return 1
    case $state in
    waiting | held) echo cancelled >"$job/state" ;;
    running)
        : >"$job/cancelled"
        kill "$(cat "$job/slot")" 2>/dev/null || true
        ;;
    *) return 1 ;;
    esac
}
